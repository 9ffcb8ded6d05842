"""Turns a row of any known family into a Task, or says by name why it cannot be graded."""

import json
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from pool_protocol.wire import ImageName
from pool_tasks import fields
from pool_tasks.task import Task


class Family(Enum):
    SWE_BENCH = auto()
    SWE_GYM = auto()
    SWE_SMITH = auto()
    R2E_GYM = auto()
    OTHER = auto()


# In this order, because "SWE-bench/SWE-smith" and "R2E-Gym/SWE-Bench-Lite" hold two names.
_NAMES = {
    "swe-smith": Family.SWE_SMITH,
    "r2e": Family.R2E_GYM,
    "swe-gym": Family.SWE_GYM,
    "swe-bench": Family.SWE_BENCH,
}
# A row saved to a file no longer names its dataset, but these two share no repository.
_SWE_BENCH_REPOS = {
    "astropy/astropy",
    "django/django",
    "marshmallow-code/marshmallow",
    "matplotlib/matplotlib",
    "mwaskom/seaborn",
    "pallets/flask",
    "psf/requests",
    "pvlib/pvlib-python",
    "pydata/xarray",
    "pydicom/pydicom",
    "pylint-dev/astroid",
    "pylint-dev/pylint",
    "pytest-dev/pytest",
    "pyvista/pyvista",
    "scikit-learn/scikit-learn",
    "sphinx-doc/sphinx",
    "sqlfluff/sqlfluff",
    "sympy/sympy",
}
_SWE_GYM_REPOS = {
    "bokeh/bokeh",
    "conan-io/conan",
    "dask/dask",
    "facebookresearch/hydra",
    "getmoto/moto",
    "iterative/dvc",
    "modin-project/modin",
    "pandas-dev/pandas",
    "project-monai/monai",
    "pydantic/pydantic",
    "python/mypy",
}
_R2E_FIELDS = {"expected_output_json", "parsed_commit_content", "parsed_commit"}
_IMAGE_NAME: TypeAdapter[str] = TypeAdapter(ImageName)


def read_task(value: Any, key: str | None = None, dataset: str = "") -> Task:
    """Raises ValueError for a bad row. `key` is its key in an object, `dataset` a Hub name."""
    row = _unwrap(fields.as_row(value))
    instance_id = _instance_id(row, key)
    repo = fields.text(row, "repo").strip() or _repo_in(instance_id)
    names = (fields.text(row, name).strip() for name in ("image", "image_name", "docker_image"))
    named_image = next(filter(None, names), "")
    family = _family(row, repo, named_image, dataset)
    script = fields.text(row, "eval_script")
    if "\0" in script:
        raise ValueError("eval_script holds a NUL character")
    parser = fields.text(row, "log_parser").strip()
    fail_to_pass = fields.test_names(row, "FAIL_TO_PASS")
    pass_to_pass = fields.test_names(row, "PASS_TO_PASS")
    if pass_to_pass and fail_to_pass is None:
        raise ValueError("the row has PASS_TO_PASS but no FAIL_TO_PASS, so no fix would be needed")
    obstacle = _obstacle(family, row, bool(script.strip() and parser))
    reason = obstacle or (None if script.strip() else _no_script(family, row, dataset))
    return Task(
        instance_id=instance_id,
        image=_checked(named_image or _family_image(family, instance_id)),
        repo=repo,
        version=str(row.get("version") or ""),
        problem_statement=fields.text(row, "problem_statement"),
        patch=fields.text(row, "patch"),
        test_patch=fields.text(row, "test_patch"),
        eval_script=script if script.strip() else None,
        FAIL_TO_PASS=fail_to_pass or [],
        PASS_TO_PASS=pass_to_pass or [],
        log_parser=parser or _family_parser(family, repo),
        eval_type=_eval_type(row),
        refusal=f"{instance_id} cannot be graded: {reason}" if reason else None,
        lacks_only_script=bool(reason and not obstacle),
    )


def _unwrap(row: dict[str, Any]) -> dict[str, Any]:
    """Flatten slime's {text, metadata: {instance, data_source}}."""
    metadata = _nested(row.get("metadata"))
    if (instance := _nested(metadata.get("instance"))) == {}:
        return row
    prompt = row["text"] if isinstance(row.get("text"), str) else ""
    given = {name: value for name, value in instance.items() if not fields.is_absent(value)}
    return {"problem_statement": prompt, **row, **metadata, **given}


def _nested(value: Any) -> dict[str, Any]:
    # Tables hold a nested object as a JSON string.
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return {}
    return value if isinstance(value, dict) else {}


def _instance_id(row: Mapping[str, Any], key: str | None) -> str:
    if "repo_name" in row and "commit_hash" in row:  # R2E-Gym's rows have no id.
        key = f"{row['repo_name']}-{row['commit_hash']}"
    return fields.instance_id(row, key)


def _repo_in(instance_id: str) -> str:
    """The repository that an id of the form owner__name-123 names."""
    name, _, number = instance_id.rpartition("-")
    return name.replace("__", "/", 1) if "__" in name and number.isdigit() else ""


def _family(row: Mapping[str, Any], repo: str, image: str, dataset: str) -> Family:
    if "swesmith" in f"{repo} {image}".lower():
        return Family.SWE_SMITH
    if any(not fields.is_absent(row.get(name)) for name in _R2E_FIELDS):
        return Family.R2E_GYM
    if source := fields.text(row, "data_source"):
        return _named_family(source)
    if repo.lower() in _SWE_GYM_REPOS:
        return Family.SWE_GYM
    if repo.lower() in _SWE_BENCH_REPOS:
        return Family.SWE_BENCH
    return _named_family(dataset)


def _named_family(name: str) -> Family:
    name = name.lower().replace("_", "-")
    return next((family for part, family in _NAMES.items() if part in name), Family.OTHER)


def _family_image(family: Family, instance_id: str) -> str:
    if family is Family.SWE_BENCH:
        return f"swebench/sweb.eval.x86_64.{instance_id.lower().replace('__', '_1776_')}:latest"
    if family is Family.SWE_GYM:
        return f"xingyaoww/sweb.eval.x86_64.{instance_id.lower().replace('__', '_s_')}:latest"
    raise ValueError(
        f"{instance_id} has no image, image_name or docker_image, and its data_source (without "
        "one, its repo) is not of SWE-bench or SWE-Gym, whose images are known"
    )


def _family_parser(family: Family, repo: str) -> str | None:
    if family is not Family.SWE_GYM:
        return None
    # pydantic's tests run under pytest-pretty, which drops the summary of "PASSED name" lines.
    # Only the "name PASSED" lines of -vv are left, and the plain parser does not read those.
    return "parse_log_pytest_v2" if repo.lower() == "pydantic/pydantic" else "parse_log_pytest"


def _checked(image: str) -> str:
    try:
        return _IMAGE_NAME.validate_python(image)
    except ValidationError:
        raise ValueError(f"{image[:80]!r} is not an image name such as name:tag") from None


def _eval_type(row: Mapping[str, Any]) -> Literal["pass_and_fail", "fail_only"]:
    given = fields.text(row, "eval_type").strip().lower()
    if given not in ("", "pass_and_fail", "fail_only"):
        raise ValueError(f"eval_type must be pass_and_fail or fail_only, and is {given[:80]!r}")
    return "fail_only" if given == "fail_only" else "pass_and_fail"


def _obstacle(family: Family, row: Mapping[str, Any], converted: bool) -> str | None:
    """Why no script from a caller would make the row gradable."""
    if family in (Family.SWE_SMITH, Family.R2E_GYM) and not converted:
        name = "SWE-smith" if family is Family.SWE_SMITH else "R2E-Gym"
        return f"it is a row of {name}, which grades in a way that swe-pool does not implement"
    if _needs_assets(row):
        return (
            "it is a SWE-bench Multimodal row whose patches need the binary files in "
            "image_assets, which swe-pool does not download"
        )
    return None


def _no_script(family: Family, row: Mapping[str, Any], dataset: str) -> str:
    if family is Family.SWE_BENCH:
        twin = _dataset_with_scripts(fields.text(row, "data_source") or dataset, row)
        return f"it is a classic SWE-bench row, with no eval_script. Use the dataset {twin}"
    if family is Family.SWE_GYM:
        return "it is a SWE-Gym row with no eval_script. Use the dataset SumanthRH/SWE-Gym"
    return "its row has no eval_script"


def _needs_assets(row: Mapping[str, Any]) -> bool:
    assets = _nested(row.get("image_assets"))
    lists = (assets.get("patch"), assets.get("test_patch"))
    entries = (entry for found in lists if isinstance(found, list) for entry in found)
    return any(isinstance(entry, dict) and entry.get("path") for entry in entries)


def _dataset_with_scripts(name: str, row: Mapping[str, Any]) -> str:
    for subset in ("Verified", "Lite", "Multimodal", "Multilingual"):
        if subset.lower() in name.lower():
            return f"SWE-bench/SWE-bench_{subset}"
    # Only Verified rates its tasks.
    return "SWE-bench/SWE-bench_Verified" if "difficulty" in row else "SWE-bench/SWE-bench"
