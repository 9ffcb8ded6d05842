"""SWE-bench's rows. Those of `princeton-nlp` have no script, so their twins stand in for them."""

from pool_protocol.errors import TaskError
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
    dataset = f"SWE-bench/SWE-bench{_subset(row)}"
    advice = f"Give the dataset {dataset}, or a file of its rows, as one more --tasks"
    task = row.task(image=row.swebench_image("swebench"), advice=advice)
    if task.verifier.eval_script.strip() or not row.library:
        return task
    try:
        twin = row.library.twin(dataset, row.instance_id)
    except TaskError as error:
        return task.model_copy(update={"advice": f"{advice} ({str(error)[:300]})"})
    if twin is None or twin.refusal:
        return task
    own = {
        "problem_statement": task.problem_statement or twin.problem_statement,
        "environment": task.environment if row.image else twin.environment,
    }
    return twin.model_copy(update=own)


def _subset(row: TaskRow) -> str:
    for subset in ("Verified", "Lite", "Multimodal", "Multilingual"):
        if subset.lower() in row.source.lower():
            return f"_{subset}"
    return "_Verified" if "difficulty" in row.fields else ""  # Only Verified rates its tasks.
