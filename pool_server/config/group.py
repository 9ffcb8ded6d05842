"""What the groups of settings share."""

import json
import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict
from pydantic_settings import NoDecode


class Group(BaseModel):
    """The first line of a group's docstring is its heading in `--help` and in the manual."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


def items(value: Any) -> Any:
    """Lists are separated by commas, and their flags may be repeated."""
    if value is None:
        return None
    if isinstance(value, str) and re.match(r'\s*\[\s*["\]]', value):  # Not [fd00::1]:80.
        return json.loads(value)
    parts = [value] if isinstance(value, str) else value
    return [item.strip() for part in parts for item in str(part).split(",") if item.strip()]


Words = Annotated[list[str], NoDecode, BeforeValidator(items)]
