"""SWE-Gym's rows. Those of `SumanthRH` have scripts, with no markers."""

from pool_protocol.task import Task
from pool_tasks.row import TaskRow

NAME = "swe-gym"
_REPOS = """
    bokeh/bokeh conan-io/conan dask/dask facebookresearch/hydra getmoto/moto iterative/dvc
    modin-project/modin pandas-dev/pandas project-monai/monai pydantic/pydantic python/mypy
""".split()


def recognises(row: TaskRow) -> bool:
    return row.is_from(_REPOS)


def read(row: TaskRow) -> Task:
    # pydantic's tests run under pytest-pretty, which drops the summary of "PASSED name" lines.
    # Only the "name PASSED" lines of -vv are left, and the plain parser does not read those.
    is_pydantic = row.repo.lower() == "pydantic/pydantic"
    return row.task(
        image=f"xingyaoww/sweb.eval.x86_64.{row.instance_id.lower().replace('__', '_s_')}:latest",
        log_parser="parse_log_pytest_v2" if is_pydantic else "parse_log_pytest",
        advice="Use the dataset SumanthRH/SWE-Gym",
    )
