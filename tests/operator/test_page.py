"""The live page, in the system's Chromium."""

import json
import shutil
from collections import Counter

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.gateway.kit import gateway_to, together, wait_for_nodes
from tests.operator import large_run
from tests.operator.kit import MARKUP, READ_TOKEN, TARGET, TOKENS
from tests.support.pools import PoolProcess

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs Chromium, which `make test-all` installs")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """It fails the test on an uncaught error, a breach of the policy, or a request elsewhere."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda call: "//127.0.0.1:" in call.url or faults.append(call.url))
        yield page
    assert faults == []


def log_in(page, url, token=READ_TOKEN):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Open").click()


def test_it_shows_nothing_until_it_has_the_right_token(page, story):
    log_in(page, story.server.url, "wrong")
    expect(page.locator("#refusal")).to_contain_text("refused")
    assert "calc-1" not in page.content()
    log_in(page, story.server.url)
    expect(page.locator("#leases")).to_contain_text("calc-1")
    assert READ_TOKEN not in page.url
    page.get_by_role("button", name="Forget token").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_filters_lead_to_the_reason_for_a_reward(page, story):
    log_in(page, f"{story.server.url}/#span=24h")
    expect(page.locator("#verdicts rect.tests_failed")).to_have_count(1)
    expect(page.locator("#nodes")).to_contain_text("/ 32")
    rows = page.locator("#leases tbody tr")
    page.get_by_label("Instance").fill("calc-")
    expect(rows).to_have_count(3)
    page.get_by_label("Outcome").select_option("tests_failed")
    expect(rows).to_have_count(2)
    page.get_by_label("Kind").select_option("rollout")
    expect(rows).to_have_count(1)
    rows.get_by_role("link").first.click()
    expect(page.locator(".tests")).to_have_text(TARGET)
    expect(page.locator(".diff .added")).to_contain_text("+wrong")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the whole log").click()
    assert f"FAILED {TARGET}" in download.value.path().read_text()
    page.go_back()
    expect(page.get_by_label("Kind")).to_have_value("rollout")


def test_an_agents_markup_stays_text(page, story):
    log_in(page, f"{story.server.url}/#instance_id=calc-")
    expect(page.locator("#leases")).to_contain_text(MARKUP)
    page.goto(f"{story.server.url}/#lease={story.wrong}")
    expect(page.locator(".event", has_text="cat").first).to_contain_text(MARKUP)
    expect(page.locator(".diff")).to_contain_text(MARKUP)
    assert (page.locator("main img").count(), page.title()) == (0, "swe-pool")


def test_a_timeline_grows_and_keeps_open_what_was_opened(page, story, plain_image):
    with story.pool.lease(plain_image, run="watched") as box:
        box.exec("echo one-$((0 + 1))")
        log_in(page, f"{story.server.url}/#lease={box.lease_id}")
        page.locator(".event summary").last.click()
        box.exec("echo two")
        expect(page.locator(".event", has_text="exec")).to_have_count(2)
        expect(page.get_by_text("one-1")).to_be_visible()


def test_it_works_through_a_gateway_and_says_when_that_is_gone(page, story):
    with PoolProcess("--exec-server-urls", story.server.url, env=TOKENS) as gateway:
        log_in(page, f"{gateway.url}/#run=first")
        page.locator("#run-episodes tbody a").first.click()
        expect(page.locator(".tests")).to_have_text(TARGET)
        page.get_by_role("link", name="another lease").click()
        expect(page.locator("#detail h1")).to_contain_text("calc-1__eval")
        gateway.kill()
        expect(page.locator("#trouble")).to_contain_text("does not answer")


def test_a_runs_names_stay_text_and_its_files_are_in_the_timeline(page, story, plain_image):
    tags = {"run": f"{MARKUP}&#", "group": MARKUP, "labels": {"__proto__": MARKUP}}
    with story.pool.lease(plain_image, instance_id=MARKUP, **tags) as box:
        box.write_file("notes.txt", "four")
    log_in(page, story.server.url)
    page.locator("#runs").get_by_role("link", name=tags["run"]).click()
    expect(page.locator("#run h1")).to_have_text(tags["run"])
    page.locator("#run-episodes .chip").click()
    expect(page.locator("#run-scope")).to_contain_text(f"__proto__={MARKUP}")
    page.locator("#run-episodes tbody a").first.click()
    expect(page.locator(".event").last).to_contain_text("/testbed/notes.txt (4 bytes)")
    assert (page.locator("main img").count(), page.title()) == (0, "swe-pool")


@pytest.fixture(scope="module")
def large():
    """A gateway's address, and the episodes that its two nodes hold."""
    nodes = PoolProcess(env=TOKENS), PoolProcess(env=TOKENS)
    episodes = large_run.write([node.state_dir for node in nodes], commands=1)
    with together(*nodes), gateway_to([node.url for node in nodes], env=TOKENS) as gateway:
        wait_for_nodes(gateway, {"Authorization": f"Bearer {READ_TOKEN}"})
        yield gateway.url, episodes


def test_a_run_of_10000_episodes_is_added_up_filtered_and_exported(page, large):
    url, episodes = large
    counts = Counter(outcome for _, _, outcome in episodes)
    log_in(page, url)
    page.get_by_role("link", name=large_run.RUN).first.click()
    expect(page.locator("#run-tiles b").first).to_have_text("10,000")
    for name, shown in (("tampered",) * 2, ("forfeited",) * 2, ("lost", "fault")):
        expect(page.locator(f"#run-outcomes a:has(i.{shown}) b")).to_have_text(str(counts[name]))
    expect(page.locator("#run-faults")).to_contain_text(f"container lost{counts['lost']} episodes")
    expect(page.locator("#run-faults")).to_contain_text("pool full2 requests refused")
    passing = {task for task, _, outcome in episodes if outcome == "resolved"}
    expect(page.locator("#always-fail li")).to_have_count(large_run.TASKS - len(passing))
    expect(page.locator("#always-pass li")).to_have_count(12)
    with page.expect_download() as download:
        page.get_by_role("button", name="Export summaries").click()
    lines = list(map(json.loads, download.value.path().read_text().splitlines()))
    assert len({line["lease_id"] for line in lines}) == len(lines) == 10_000

    page.locator("#run-axes").get_by_role("link", name="step").click()
    expect(page.locator("#run-reward .target")).to_have_count(50)
    page.get_by_label("Label", exact=True).fill("step=7")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("#run-tiles b").first).to_have_text("200")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export JSON lines").click()
    lines = list(map(json.loads, download.value.path().read_text().splitlines()))
    assert [line["events"][1]["text"] for line in lines] == ["pytest -x"] * 200

    page.locator("#run-outcomes").get_by_role("link", name="tests failed").click()
    expect(page.locator("#run-episodes .badge.tests_failed")).to_have_count(25)
    page.locator("#run-episodes tbody a").first.click()
    expect(page.locator(".tests:not(.missing)")).to_have_text(large_run.FAILED)
    expect(page.locator(".tests.missing")).to_contain_text(large_run.MISSING)
    expect(page.locator(".siblings a")).to_have_count(8)


def test_it_is_dark_where_asked_and_fits_a_phone(page, large):
    page.set_viewport_size({"width": 375, "height": 700})
    log_in(page, f"{large[0]}/#run={large_run.RUN}")
    for scheme, ready in (("light", "#run-episodes"), ("dark", "#detail")):
        page.emulate_media(color_scheme=scheme)
        link = page.locator(f"{ready} a").first
        link.wait_for()
        red = page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
        assert (int(red) < 50) is (scheme == "dark")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        link.click()
