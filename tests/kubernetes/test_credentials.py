"""Logins, as managed clusters have them. A small server stands in for the API and the issuer."""

import asyncio
import base64
import json
import time
from contextlib import asynccontextmanager, suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from pool_protocol.errors import EngineUnavailable
from pool_server.config.kubernetes import KubernetesSettings
from pool_server.runtime.kubernetes import credentials
from pool_server.runtime.kubernetes.api import Api
from tests.support.waiting import eventually

PLUGIN = """echo >>"$0/runs"
until [ -e "$0/go" ]; do sleep 0.05; done
sed "s/RUN/$(wc -l <"$0/runs")/" "$0/reply"
"""
EXEC_API = "client.authentication.k8s.io/v1"


class Cluster:
    def __init__(self, folder):
        self.folder, self.kubeconfig = folder, folder / "config"
        self.url, self.revoked, self.refreshes = "", None, 0

    async def answer(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if request.path.endswith("openid-configuration"):
            return web.json_response({"token_endpoint": f"{self.url}/token"})
        if request.path == "/token":
            if (await request.post())["refresh_token"] != f"once-{self.refreshes}":
                return web.Response(status=400)
            self.refreshes += 1
            claims = base64.b64encode(json.dumps({"exp": int(time.time())}).encode()).decode()
            tokens = {"id_token": f"{self.refreshes}.{claims}.x"}
            return web.json_response(tokens | {"refresh_token": f"once-{self.refreshes}"})
        return web.json_response({"token": token}, status=401 if token == self.revoked else 200)

    def log_in_with(self, user, current="here"):
        config = {
            "current-context": current,
            "contexts": [{"name": "here", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": self.url}}],
            "users": [{"name": "u", "user": user}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    def log_in_by_plugin(self, **status):
        reply = {"apiVersion": EXEC_API, "kind": "ExecCredential"}
        (self.folder / "reply").write_text(json.dumps(reply | {"status": status}))
        arguments = ["-c", PLUGIN, str(self.folder)]
        self.log_in_with({"exec": {"apiVersion": EXEC_API, "command": "sh", "args": arguments}})

    @asynccontextmanager
    async def api(self):
        api = Api(KubernetesSettings(kube_config=self.kubeconfig))
        try:
            yield api
        finally:
            await api.close()


@pytest.fixture
async def cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "RENEW_SECONDS", 0)
    monkeypatch.setattr(credentials, "RETRY_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "*")
    made = Cluster(tmp_path)
    async with RawTestServer(made.answer) as server:
        made.url = str(server.make_url("")).rstrip("/")
        yield made


async def token(api, seconds=30):
    async with api.request("GET", "/", seconds=seconds) as response:
        return (await response.json())["token"]


async def becomes(api, start):
    async def seen():
        with suppress(EngineUnavailable):
            return (await token(api)).startswith(start)

    await eventually(seen)


async def test_a_plugin_runs_once_for_a_token_and_again_if_that_is_revoked(cluster, tmp_path):
    cluster.log_in_by_plugin(token="t-RUN", expirationTimestamp="2999-01-01T00:00:00Z")
    (tmp_path / "go").touch()
    async with cluster.api() as api:
        for _ in range(5):
            assert await token(api) == "t-1"
            await api.credentials._renewal
        cluster.revoked = "t-1"
        await becomes(api, "t-2")


async def test_a_slow_plugin_takes_none_of_a_calls_time(cluster, tmp_path):
    cluster.log_in_by_plugin(token="t-RUN")
    async with cluster.api() as api:
        asyncio.get_running_loop().call_later(2.5, (tmp_path / "go").touch)
        assert await token(api, seconds=2) == "t-1"
        (tmp_path / "go").unlink()
        await token(api)
        await eventually(lambda: (tmp_path / "runs").read_text() == "\n\n")
        assert await token(api) == "t-1"
        (tmp_path / "go").touch()
        await becomes(api, "t-2")
        await api.credentials._renewal


@pytest.mark.filterwarnings("ignore::DeprecationWarning:kubernetes_asyncio")
async def test_a_single_use_refresh_token_outlives_renewals_and_a_restart(cluster):
    issuer = {"idp-issuer-url": cluster.url, "client-id": "a", "client-secret": "b"}
    config = issuer | {"refresh-token": "once-0"}
    cluster.log_in_with({"auth-provider": {"name": "oidc", "config": config}})
    for _ in range(2):
        async with cluster.api() as api:
            for _ in range(2):
                before = cluster.refreshes
                await token(api)
                await api.credentials._renewal
                assert cluster.refreshes == before + 1


async def test_an_edited_kubeconfig_gives_its_token_and_a_broken_one_takes_none_away(cluster):
    cluster.log_in_with({"token": "old"})
    async with cluster.api() as api:
        assert await token(api) == "old"
        cluster.kubeconfig.write_text("[")
        for _ in range(2):
            await api.credentials._renewal
            assert await token(api) == "old"
        cluster.log_in_with({"token": "new"}, current="another cluster")
        await becomes(api, "new")


@pytest.mark.parametrize("text", [None, "", "token: [hunter2"])
async def test_a_bad_kubeconfig_is_named_and_not_quoted(cluster, text):
    if text is not None:
        cluster.kubeconfig.write_text(text)
    async with cluster.api() as api:
        with pytest.raises(EngineUnavailable, match=str(cluster.kubeconfig)) as raised:
            await token(api)
    assert "hunter2" not in str(raised.value)
