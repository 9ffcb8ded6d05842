"""The types of the protocol's fields, with their bounds."""

import json
import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

DEFAULT_CWD = "/testbed"
ARCHIVE = "docker-archive:"
"""Before the path of a file from `docker save`, which is then an image's name."""
MAX_SECONDS = 7 * 24 * 3600
MAX_GROUP = 1024
MAX_OUTPUT = 32 << 20
MAX_LABELS = 16

_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?)\s*([kmgt]?)i?b?", re.IGNORECASE)
_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*(?:[/:@][A-Za-z0-9][A-Za-z0-9._-]*)*")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def parse_size(value: Any) -> Any:
    """Read "512m" or "4GiB" as bytes. As in Docker, every unit is a power of 1024."""
    if not isinstance(value, str):
        return value
    if not (match := _SIZE.fullmatch(value.strip())):
        raise ValueError("must be a number of bytes, or a size such as 512m or 4g")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2].lower() or " "))


def canonical(image: str) -> str:
    """One spelling for each image: `docker.io/library/x` is `x:latest`."""
    if image.startswith(ARCHIVE):
        return image
    for registry in ("docker.io/", "index.docker.io/"):
        image = image.removeprefix(registry)
    if image.count("/") == 1:
        image = image.removeprefix("library/")
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"


def complaints(invalid: ValidationError) -> str:
    """Names each bad field, in bounded length."""
    return "; ".join(
        f"{'.'.join(map(str, error['loc']))[:200] or 'the body'}: "
        + error["msg"].removeprefix("Value error, ")[:600]
        for error in invalid.errors()[:5]
    )


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character, which a shell cannot be given")
    return text


def _command(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError:  # It has a complaint for each of the two forms.
        raise ValueError(
            "must be text, or a list of a program and its arguments, with no NUL character"
        ) from None


def _image_name(name: str) -> str:
    is_archive = name.startswith(ARCHIVE) and name != ARCHIVE and name.isprintable()
    if not (is_archive or _IMAGE.fullmatch(name)):
        raise ValueError(f"{name!r} is not an image name such as registry/name:tag")
    return name


def _variable_name(name: str) -> str:
    if not _VARIABLE.fullmatch(name):
        raise ValueError(f"{name!r} is not a name that a shell variable can have")
    return name


def _number_as_text(value: Any) -> Any:
    # Agent configurations are YAML, where `TQDM_DISABLE: 1` is a number.
    return str(value) if type(value) in (int, float) else value


def _list_from_json(value: Any) -> Any:
    # Datasets hold test lists as JSON strings.
    try:
        return json.loads(value) if isinstance(value, str) else value
    except RecursionError:
        raise ValueError("must be a list of test names") from None


Text = Annotated[str, AfterValidator(_without_nul)]
Command = Annotated[Text | Annotated[list[Text], Field(min_length=1)], WrapValidator(_command)]
"""Text is for a login bash. A list is a program and its arguments, run without the profile."""
Label = Annotated[str, Field(max_length=256), AfterValidator(_without_nul)]
PathName = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_without_nul)]
ImageName = Annotated[str, Field(max_length=512), AfterValidator(_image_name)]
LeaseId = Annotated[str, Field(min_length=1, max_length=256)]
Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS, allow_inf_nan=False)]
Wait = Annotated[float, Field(ge=0, le=MAX_SECONDS, allow_inf_nan=False)]
Size = Annotated[int, BeforeValidator(parse_size, json_schema_input_type=int | str), Field(ge=0)]
Packed = Annotated[str, Field(pattern=r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$")]
"""A folder, as a gzipped tar file in base64."""
UserName = Annotated[str, Field(pattern=r"^\w[\w.-]{0,63}(:\w[\w.-]{0,63})?$")]
ShellName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
Count = Annotated[int, Field(ge=1, le=MAX_GROUP)]
TestNames = Annotated[list[str], BeforeValidator(_list_from_json)]
Variables = dict[
    Annotated[str, AfterValidator(_variable_name)],
    Annotated[Text, BeforeValidator(_number_as_text)],
]
Labels = Annotated[
    dict[
        Annotated[str, Field(pattern=r"^[\w./-]{1,64}$")],
        Annotated[Label, BeforeValidator(_number_as_text)],
    ],
    Field(max_length=MAX_LABELS),
]


class Request(BaseModel):
    """Unknown fields are ignored, and a field left out takes the pool's default."""

    model_config = ConfigDict(strict=True, frozen=True)
