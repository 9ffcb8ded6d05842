"""Where the API server is, and how to log in to it. kubernetes_asyncio reads the files."""

import asyncio
import os
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import structlog
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import load_incluster_config
from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger

from pool_protocol.errors import EngineUnavailable
from pool_server.config.kubernetes import KubernetesSettings

RENEW_SECONDS = 60
"""Tokens and certificates rotate, so they are looked at this often."""
RETRY_SECONDS = 5
FIRST_LOGIN_SECONDS = 60
OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Login:
    host: str
    namespace: str
    tls: ssl.SSLContext
    tls_server_name: str | None
    proxy: str | None
    authorization: str = field(repr=False)


class Credentials:
    """Only the first login is waited for. Calls use the last one while it is being renewed."""

    def __init__(self, settings: KubernetesSettings) -> None:
        self._settings = settings
        file = str(settings.kube_config or os.environ.get("KUBECONFIG", ""))
        chosen = file or settings.kube_context
        self.in_pod = not chosen and "KUBERNETES_SERVICE_HOST" in os.environ
        self._file = file or "~/.kube/config"
        self._context = settings.kube_context
        """Fixed at the first login, so that `kubectl config use-context` moves no pool."""
        self._kubeconfig: tuple[KubeConfigMerger, KubeConfigLoader] | None = None
        self._login: Login | None = None
        self._fault = ""
        self._renewal: asyncio.Task[None] | None = None
        self._renew_at = 0.0

    async def current(self) -> Login:
        if not self._renewal or (self._renewal.done() and time.monotonic() >= self._renew_at):
            self._renewal = asyncio.create_task(self._renew())
        if not self._login:
            await asyncio.wait([self._renewal], timeout=FIRST_LOGIN_SECONDS)
        if not self._login:
            raise EngineUnavailable(self._fault or self._explain("its login plugin has not ended"))
        return self._login

    def rejected(self) -> None:
        """A token can be revoked before it expires."""
        self._kubeconfig = None
        self._renew_at = min(self._renew_at, time.monotonic() + RETRY_SECONDS)

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])

    async def _renew(self) -> None:
        try:
            self._login, pause = await self._load(), RENEW_SECONDS
        except Exception as error:  # The loader lets through whatever a broken file causes.
            # A YAML error goes on to quote the file, which holds secrets.
            fault, pause = self._explain(str(error).partition("\n")[0]), RETRY_SECONDS
            if self._login and fault != self._fault:
                log.warning("keeping the last Kubernetes login", error=fault)
            self._fault = fault
        self._renew_at = time.monotonic() + pause

    async def _load(self) -> Login:
        found = await asyncio.to_thread(Configuration)
        if self.in_pod:
            await asyncio.to_thread(load_incluster_config, found, try_refresh_token=False)
            namespace = (await asyncio.to_thread(OWN_NAMESPACE.read_text)).strip()
        else:
            loader = await asyncio.to_thread(self._loader)
            await loader.load_and_set(found)
            namespace = (loader.current_context or {})["context"].get("namespace", "default")
        # The leases stay where they are, even if somebody gives the context another namespace.
        kept = self._login.namespace if self._login else self._settings.kube_namespace
        return Login(
            host=found.host or "",
            namespace=kept or namespace,
            tls=await asyncio.to_thread(_tls, found),
            tls_server_name=found.tls_server_name,
            proxy=found.proxy,
            authorization=found.api_key.get("BearerToken", "").strip(),
        )

    def _loader(self) -> KubeConfigLoader:
        """The same one until the files change, since it knows when a plugin's token expires."""
        files = KubeConfigMerger(self._file)
        if (kept := self._kubeconfig) and kept[0].config_saved == files.config_saved:
            return kept[1]

        def keep_the_refresh_token(_: object) -> None:
            with suppress(OSError):  # From a read-only file, it lasts as long as the loader.
                files.save_changes()

        loader = KubeConfigLoader(
            files.config,
            self._context,
            config_base_path=None,
            config_persister=keep_the_refresh_token,
        )
        self._context = (loader.current_context or {})["name"]
        self._kubeconfig = files, loader
        return loader

    def _explain(self, cause: str) -> str:
        source = "the pod's service account" if self.in_pod else f"{self._file} (see --kube-config)"
        return f"no Kubernetes credentials in {source}: {cause}"


def _tls(found: Configuration) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=found.ssl_ca_cert)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Older clusters' own authorities fail it.
    if found.cert_file:
        context.load_cert_chain(found.cert_file, found.key_file)
    if not found.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
