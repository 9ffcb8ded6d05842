"""The OpenAPI document, against what a pool really answers."""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from pool_client import SyncPool


def test_it_is_public_and_every_reference_resolves(story):
    text = httpx.get(f"{story.server.url}/openapi.json", trust_env=False).raise_for_status().text
    components = json.loads(text)["components"]
    references = re.findall(r'"#/components/(\w+)/(\w+)"', text)
    assert references and all(name in components[kind] for kind, name in references)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_generated_requests_get_no_500_and_replies_fit_it(
    start_engine, start_pool, plain_image, tmp_path
):
    # This engine has no network, so no generated image name is ever pulled.
    flags = ("--outage-patience", 0, "--max-containers-per-node", 8, "--max-queue", 0)
    server = start_pool(*flags, "--setup-timeout", 5, engine=start_engine(plain_image))
    lease = SyncPool(server.url).request("POST", "/allocate", {"image": plain_image})
    # A real lease and a real image take calls past the 404.
    (tmp_path / "hooks.py").write_text(f"""
import schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    for part in (case.body, case.query, case.path_parameters):
        if not isinstance(part, dict):
            continue
        if part.get("lease_id") and case.path not in ("/close", "/fork", "/evaluate"):
            part["lease_id"] = {lease["lease_id"]!r}
        elif part.get("lease_id") == {lease["lease_id"]!r}:
            part["lease_id"] = "0" * 24  # The fuzzer reuses ids that it has seen, and would end it.
        if part.get("image") and case.path in ("/allocate", "/evaluate", "/prewarm"):
            part["image"] = {plain_image!r}
            part.pop("port", None)
        if case.path == "/allocate" and part is case.body and len(part) % 2:
            case.body = {{"image": {plain_image!r}}}  # Few mixes of its many fields can be granted.
        if isinstance(part.get("timeout"), int | float) and part["timeout"] > 5:
            part["timeout"] = 5
        if isinstance(part.get("lifetime"), int | float) and 0 <= part["lifetime"] < 600:
            part["lifetime"] = 600
""")
    (tmp_path / "schemathesis.toml").write_text("""
hooks = "hooks.py"
[checks.not_a_server_error]
expected-statuses = ["2xx", "4xx", "503"]
""")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += ["--url", server.url, "--checks", f"{checks},response_schema_conformance"]
    command += ["--phases", "fuzzing", "--max-examples", "25", "--seed", "1"]
    command += ["--request-timeout", "120", "--suppress-health-check", "all"]
    for selection in ("--exclude-path", "--include-path"):  # A drained pool refuses all the rest.
        subprocess.run([*command, selection, "/drain"], cwd=tmp_path, check=True)
    SyncPool(server.url).request("POST", "/heartbeat", {"lease_id": lease["lease_id"]})
    counted = server.metrics()
    assert counted['swe_pool_errors_total{code="internal"}'] == 0
    assert counted['swe_pool_errors_total{code="bad_request"}'] > 0
    assert counted['swe_pool_grants_total{start="cold"}'] > 1
    assert sum(n for name, n in counted.items() if name.startswith("swe_pool_commands")) > 0
