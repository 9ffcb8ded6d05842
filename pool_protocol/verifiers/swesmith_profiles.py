"""Each SWE-smith repository's test command and parser, from the `swesmith` package.

The package cannot be imported beside today's swebench, and importing it reads `.env` into the
process. So its profiles are loaded in private, with stand-ins for what only its harness uses.
"""

import builtins
import re
import threading
from enum import Enum
from functools import cache, lru_cache
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

PARSER = "swesmith:"
"""As a `log_parser`, this and a profile's name give that profile's parser."""
_STAND_INS = {
    "docker": SimpleNamespace(),
    "docker.models.containers": SimpleNamespace(Container=object),
    "dotenv": SimpleNamespace(load_dotenv=lambda: None),
    "ghapi.all": SimpleNamespace(GhApi=object),
    "multiprocessing": SimpleNamespace(Lock=threading.Lock),
    "swebench.harness.dockerfiles": SimpleNamespace(get_dockerfile_env=None),
    "swebench.harness.constants": SimpleNamespace(
        DOCKER_USER="root",
        DOCKER_WORKDIR="/testbed",
        FAIL_TO_PASS="FAIL_TO_PASS",
        PASS_TO_PASS="PASS_TO_PASS",
        KEY_INSTANCE_ID="instance_id",
        TestStatus=Enum("TestStatus", {n: n for n in "FAILED PASSED SKIPPED ERROR XFAIL".split()}),
    ),
}
_loading = threading.Lock()


@lru_cache(maxsize=1024)
def profile(name: str) -> Any:
    """For a name such as `owner__repo.commit8`. Raises LookupError, which says what to do."""
    with _loading:
        # All the languages together would take seconds to load.
        for module, commits in _commits().items():
            if name.rpartition(".")[2] in commits:
                _load(module)
        if found := _load("swesmith.profiles.base").registry.data.get(name):
            return found()
    raise LookupError(f"the swesmith package has no profile of {name[:200]}")


@cache
def _folder() -> Path:
    if not (spec := find_spec("swesmith")) or not spec.origin:
        raise LookupError("its test command and parser need `pip install 'swe-pool[swesmith]'`")
    return Path(spec.origin).parent.parent


@cache
def _commits() -> dict[str, set[str]]:
    commit = re.compile(r'\bcommit\b[^"\n]*=[\s(]*"([^"]{1,8})')
    return {
        f"swesmith.profiles.{path.stem}": set(commit.findall(path.read_text(encoding="utf-8")))
        for path in _folder().glob("swesmith/profiles/*.py")
    }


@cache
def _load(name: str) -> ModuleType:
    module, path = ModuleType(name), _folder() / f"{name.replace('.', '/')}.py"
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
    SourceFileLoader(name, str(path)).exec_module(module)
    return module


def _import(name: str, *context: Any) -> Any:
    if name.startswith("swesmith."):
        return _load(name)
    return _STAND_INS.get(name) or __import__(name, *context)
