"""The three clients, the wire models and the workers' own client stay in step."""

import inspect
import runpy

import pytest

from pool_client import Box, Pool, SweEnvClient, SyncBox, SyncPool, _options
from pool_protocol import wire


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def test_the_blocking_client_has_all_that_the_async_one_has():
    for twin, original in (SyncPool(), Pool()), (SyncPool().attach("L"), Pool().attach("L")):
        assert public(twin) == public(original)
    for twin, original in (SyncPool, Pool), (SyncBox, Box):
        for name in public(original) - {"url"}:
            assert parameters(getattr(twin, name)) == parameters(getattr(original, name))


@pytest.mark.parametrize(
    ("options", "model", "arguments"),
    [
        (_options.LeaseOptions, wire.AllocateRequest, "image"),
        (_options.ContainerOptions, wire.PrewarmRequest, "image count"),
        (_options.ExecOptions, wire.ExecRequest, "lease_id command"),
        (
            _options.EvaluateOptions,
            wire.EvaluateRequest,
            "lease_id image patch eval_script release",
        ),
    ],
)
def test_every_field_of_a_request_can_be_given(options, model, arguments):
    assert {*options.__annotations__, *arguments.split()} == set(model.model_fields)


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
