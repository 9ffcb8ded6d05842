"""SWE-Gym's rows. The makers' have no script, and those of `SumanthRH` have one with no markers."""

import re
import shlex

from pool_protocol.task import Task
from pool_tasks import scripts
from pool_tasks.row import TaskRow

NAME = "swe-gym"
_PIP = "python -m pip install"
# How each repository is installed again after a patch, and pytest's options besides -rA.
_REPOS = {
    "bokeh/bokeh": (f"{_PIP} -e .", "-n0"),
    "conan-io/conan": (
        f'export PYTHONPATH=$PYTHONPATH:$PWD; for part in "" _server _dev; do '
        f"{_PIP} -r conans/requirements$part.txt; done",
        "-n0",
    ),
    "dask/dask": (f"{_PIP} --no-deps -e .", "-n0 --color=no"),
    "facebookresearch/hydra": (f"{_PIP} -r requirements/dev.txt; {_PIP} -e .", "--tb=long"),
    "getmoto/moto": ("make init", "-n0"),
    "iterative/dvc": (f"{_PIP} -e '.[tests,dev,all_remotes,all,testing]'", ""),
    "modin-project/modin": (f"{_PIP} -e .", "-n0"),
    "pandas-dev/pandas": (f"{_PIP} -e . --no-build-isolation -Ceditable-verbose=true", "--tb=long"),
    "project-monai/monai": (f"{_PIP} -r requirements-dev.txt; python setup.py develop", ""),
    "pydantic/pydantic": (
        "export PATH=~/.local/bin:$PATH; pdm add pre-commit; make install",
        "--tb=short -vv -o console_output_style=classic --no-header",
    ),
    "python/mypy": (f"{_PIP} -r test-requirements.txt; {_PIP} -e .; hash -r", "-n0"),
}
# What the versions below these need in its place. The pins undo what the install upgrades.
_OLDER = {
    "bokeh/bokeh": ((3, 0), "echo 1 | python setup.py develop"),
    "iterative/dvc": ((3, 4), f"{{install}}; {_PIP} 'numpy<=1.20'; {_PIP} 'pytest<8'"),
    "modin-project/modin": ((0, 20), f"{{install}}; {_PIP} numpy==1.23.1 protobuf==3.20.1"),
}


def recognises(row: TaskRow) -> bool:
    return row.is_from(_REPOS)


def read(row: TaskRow) -> Task:
    repo = row.repo.lower()
    image = f"xingyaoww/sweb.eval.x86_64.{row.instance_id.lower().replace('__', '_s_')}:latest"
    # pydantic's tests run under pytest-pretty, which drops the summary of "PASSED name" lines.
    # Only the "name PASSED" lines of -vv are left, and the plain parser does not read those.
    parser = "parse_log_pytest_v2" if repo == "pydantic/pydantic" else "parse_log_pytest"
    advice = f"SWE-Gym's test commands are not known for {row.repo}"
    task = row.task(image=image, log_parser=parser, advice=advice)
    if task.verifier.eval_script.strip() or repo not in _REPOS:
        return task
    install, options = _REPOS[repo]
    below, older = _OLDER.get(repo, ((), ""))
    if tuple(map(int, re.findall(r"\d{1,9}", task.version))) < below:
        install = older.format(install=install)
    chosen = scripts.test_files(row)
    if repo == "python/mypy":  # Its tests are cases in data files.
        chosen = "-k " + shlex.quote(" or ".join(re.findall(r"\[case ([^]]+)]", task.test_patch)))
    return scripts.scripted_task(
        row,
        image=image,
        before=(scripts.CONDA, install, scripts.place_tests(row)),
        tests=f"pytest -rA {options} {chosen}",
        log_parser=task.log_parser,
        rule="swebench_2",
    )
