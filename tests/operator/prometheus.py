"""A real Prometheus, which scrapes a pool and a gateway before it."""

import json
import subprocess
from contextlib import contextmanager

import httpx
import yaml

from tests.operator.kit import READ_TOKEN, TOKENS
from tests.support.paths import ROOT
from tests.support.pools import PoolProcess, free_port
from tests.support.waiting import wait_until

ALERTS = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/swe-pool.json").read_text())
VARIABLES = {"$instance": ".+", "$__rate_interval": "5m", "$__range": "1h"}


def filled(query):
    for variable, value in VARIABLES.items():
        query = query.replace(variable, value)
    return query


@contextmanager
def watching(pool, folder):
    """Gives a function that asks its HTTP API."""
    address = f"127.0.0.1:{free_port()}"

    def ask(route, **query):
        reply = httpx.get(f"http://{address}/api/v1/{route}", params=query, trust_env=False)
        return reply.raise_for_status().json()["data"]

    def has_scraped_both_twice():
        try:
            return (
                len(ask("query", query="rate(swe_pool_process_cpu_seconds_total[5m])")["result"])
                == 2
            )
        except httpx.HTTPError:
            return False

    with PoolProcess("--exec-server-urls", pool.url, env=TOKENS) as gateway:
        # The shipped configuration, with these targets and a quicker pace.
        config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "2s", "evaluation_interval": "2s"}
        config["rule_files"] = [str(ALERTS)]
        for job, server in zip(config["scrape_configs"], (pool, gateway), strict=True):
            job["authorization"] = {"credentials": READ_TOKEN}
            job["static_configs"] = [{"targets": [f"127.0.0.1:{server.port}"]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
        with subprocess.Popen(["prometheus", *flags, f"--web.listen-address={address}"]) as process:
            try:
                wait_until(has_scraped_both_twice, 120)
                yield ask
            finally:
                process.kill()
