"""The alert rules and the dashboard, in a real Prometheus that scrapes a pool and a gateway."""

import re
import shutil
import subprocess

import pytest
import yaml

from tests.operator.prometheus import ALERTS, DASHBOARD, filled, watching
from tests.support.waiting import wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("promtool"), reason="needs Debian's prometheus"),
]
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]


@pytest.fixture(scope="module")
def ask(story, tmp_path_factory):
    with watching(story.server, tmp_path_factory.mktemp("prometheus")) as asking:
        yield asking


def wait_for_data(ask, query):
    """A scrape that comes late leaves a target's series stale until the next."""
    wait_until(lambda: ask("query", query=query)["result"], what=query)


def test_every_rule_fires_when_it_should():
    tests = ALERTS.with_name("alerts.test.yml")
    subprocess.run(["promtool", "test", "rules", tests], check=True)
    assert set(re.findall(r"alertname: (\w+)", tests.read_text())) == {r["alert"] for r in RULES}


def test_every_rule_evaluates_and_watches_series_that_exist(ask):
    def loaded():
        rules = ask("rules")["groups"][0]["rules"]
        return all(rule["health"] != "unknown" for rule in rules) and rules

    assert [rule["health"] for rule in wait_until(loaded)] == ["ok"] * len(RULES)
    for rule in RULES:
        watched, _ = re.split(r" (?:==|<|>) ", rule["expr"])
        wait_for_data(ask, watched)


def test_every_panel_has_data(ask):
    queries = [t["expr"] for panel in DASHBOARD["panels"] for t in panel.get("targets", ())]
    assert len(queries) > 20
    for query in queries:
        wait_for_data(ask, filled(query))


def test_the_dashboard_offers_nodes_and_no_gateway(ask, story):
    (variable,) = [each for each in DASHBOARD["templating"]["list"] if each["name"] == "instance"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    values = ask(f"label/{label}/values", **{"match[]": metric})
    assert values == [f"127.0.0.1:{story.server.port}"]
