"""SWE-bench's rows. Those of `princeton-nlp` name no image and have no script."""

from pool_protocol.task import Task
from pool_tasks.row import TaskRow

NAME = "swe-bench"
_REPOS = """
    astropy/astropy django/django marshmallow-code/marshmallow matplotlib/matplotlib
    mwaskom/seaborn pallets/flask psf/requests pvlib/pvlib-python pydata/xarray pydicom/pydicom
    pylint-dev/astroid pylint-dev/pylint pytest-dev/pytest pyvista/pyvista
    scikit-learn/scikit-learn sphinx-doc/sphinx sqlfluff/sqlfluff sympy/sympy
""".split()


def recognises(row: TaskRow) -> bool:
    return row.is_from(_REPOS)


def read(row: TaskRow) -> Task:
    return row.task(
        image=f"swebench/sweb.eval.x86_64.{row.instance_id.lower().replace('__', '_1776_')}:latest",
        advice=f"Use the dataset SWE-bench/SWE-bench{_subset(row)}",
    )


def _subset(row: TaskRow) -> str:
    for subset in ("Verified", "Lite", "Multimodal", "Multilingual"):
        if subset.lower() in row.source.lower():
            return f"_{subset}"
    return "_Verified" if "difficulty" in row.fields else ""  # Only Verified rates its tasks.
