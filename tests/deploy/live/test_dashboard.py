"""What each panel would draw after a known job, by the range queries that Grafana sends."""

import math
import re
import time

import pytest

from tests.operator.kit import TOKENS, play
from tests.operator.prometheus import DASHBOARD, filled, watching
from tests.support.pools import PoolProcess
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(900)
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if "targets" in panel}


@pytest.fixture(scope="module")
def drawn(plain_image, tmp_path_factory):
    """Gives a panel's lines, as the last value of each by its legend."""

    def drawn(title):
        lines, now = {}, time.time()
        for target in PANELS[title]["targets"]:
            query = filled(target["expr"])
            for series in ask("query_range", query=query, start=now - 10, end=now, step=2)[
                "result"
            ]:
                template = re.sub(r"{{(\w+)}}", r"{\1}", target["legendFormat"])
                legend = template.format_map(series["metric"])
                assert legend not in lines, f"two lines of {title} are called {legend}"
                lines[legend] = float(series["values"][-1][1])
        return lines

    with (
        PoolProcess("--max-containers-per-node", 4, env=TOKENS) as server,
        watching(server, tmp_path_factory.mktemp("prometheus")) as ask,
    ):
        pool = play(server, plain_image).pool
        wait_until(
            lambda: drawn("Verdicts")["resolved"] and not drawn("Slots in use")["Slots in use"]
        )
        with pool.lease(plain_image):
            wait_until(lambda: drawn("Open leases") == {"Open leases": 1})
            yield drawn


@pytest.mark.parametrize("title", PANELS)
def test_every_panel_draws_a_line_with_a_name(drawn, title):
    assert any(math.isfinite(value) and value >= 0 for value in drawn(title).values())


def test_the_figures_are_those_of_the_job_and_the_gateway_doubles_none(drawn):
    assert drawn("Slots in use") == {"Slots in use": 0.25}
    assert drawn("Engines up") == {"Engines up": 1}
    assert drawn("Waiting") == {"Waiting": 0}
    assert drawn("Resolved")["Resolved"] == pytest.approx(0.5, abs=0.1)
    assert {name for name, rate in drawn("Verdicts").items() if rate} == {
        "resolved",
        "tests_failed",
    }
