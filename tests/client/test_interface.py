"""Misspelt options, the signatures of the workers' own client, and what an import loads."""

import inspect
import json
import runpy

import pytest

from pool_client import ExecResult, Pool, SweEnvClient, Verdict


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def test_a_misspelt_option_is_refused_and_not_ignored():
    with pytest.raises(TypeError, match=r"'netwrok'.*network"):
        Pool().lease("image", netwrok="none")


def test_the_drop_in_has_the_signatures_and_attributes_of_the_workers_client(shared):
    theirs = runpy.run_path(shared / "clients/swe_env_client.py")["SweEnvClient"]
    for name in {"__init__", *public(theirs)}:
        assert parameters(getattr(SweEnvClient, name)) == parameters(getattr(theirs, name))
    ours, theirs = SweEnvClient(), theirs()
    assert public(ours) == public(theirs)
    for name in "base_url", "default_max_retries", "evaluate_max_retries":
        assert getattr(ours, name) == getattr(theirs, name)


def test_importing_the_client_loads_nothing_of_the_server_and_starts_no_thread(python):
    loaded = python(
        "import pool_client, sys, threading; assert threading.active_count() == 1;"
        "print(*sys.modules)"
    )
    servers = (
        "pool_server docker structlog prometheus_client pydantic_settings swebench aiohttp.web"
    )
    assert not set(servers.split()) & set(loaded.split())


@pytest.mark.parametrize("good", [True, False])
def test_a_failure_never_reads_as_a_success(good):
    outcome = "resolved" if good else "tests_failed"
    verdict = Verdict(
        resolved=good, outcome=outcome, graded_by="tests", returncode=0, evaluation_id="e"
    )
    for reply in (verdict, ExecResult(returncode=int(not good), output="")):
        assert float(reply.ok) == good
        assert json.loads(reply.model_dump_json())["ok"] is True
        with pytest.raises(TypeError, match="neither true nor false"):
            bool(reply)
