"""Groups, labels, a run's report and its export, from real episodes."""

import asyncio
import io
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from pool_client import BadRequest, EngineUnavailable, Pool, PoolFull, SyncPool
from tests.batch import kit as batch
from tests.gateway.kit import PATCH, gateway_to, together, wait_for_nodes
from tests.operator.kit import LISTS, MARKUP, READ_TOKEN, SCRIPT, TARGET, TOKEN, TOKENS, swe_pool
from tests.operator.test_records import get, listed
from tests.support.pools import PoolProcess
from tests.support.waiting import eventually, wait_until

ODD = "\"'&=?#% é"
ABSENT = "tests/test_a.py::test_fixes"


def exported(pool, run, **filters):
    file = io.BytesIO()
    count = pool.export(run, file, **filters)
    lines = [json.loads(line) for line in file.getvalue().splitlines()]
    assert count == len(lines)
    return lines


@pytest.fixture(scope="module")
def own():
    with PoolProcess(env=TOKENS) as server:
        yield server


@pytest.fixture(scope="module")
def run(own, plain_image):
    """A group with a pass and a failure, a rejected patch, and a request that got no lease."""
    pool, tags = (
        SyncPool(own.url, TOKEN),
        {"run": ODD, "labels": {"step": 4, "lease_id": MARKUP + ODD}},
    )
    with pool.group(plain_image, 2, instance_id="sum-1", **tags) as (right, wrong):
        right.exec("echo right > answer")
        right.submit(SCRIPT, confirm=False, labels={"turns": 1}, **LISTS)
        wrong.exec("echo wrong > answer")
        wrong.submit(f"echo PASSED '{ABSENT}[1]'; {SCRIPT}", **LISTS, PASS_TO_PASS=[ABSENT])
    pool.evaluate("", SCRIPT, image=plain_image, instance_id="sum-2", run=ODD, labels={"step": 5})
    with pytest.raises(BadRequest), pool.lease(plain_image, network="other", **tags):
        pass
    return SyncPool(own.url, READ_TOKEN), right.lease_id, wrong.lease_id


def test_a_report_adds_up_the_run(run):
    report = get(run[0], "/report", run=ODD)
    assert report["outcomes"] == {"resolved": 1, "tests_failed": 1, "patch_rejected": 1}
    assert report["tasks"] == {"sum-1": [2, 1, 0, 1], "sum-2": [1, 0, 0, 0]}
    assert list(report["groups"].values()) == [[2, 1, 0, 1]]
    assert sum(point["reward"] for point in report["points"]) == 1
    steps = {
        s["value"]: (s["graded"], s["reward"]) for s in report["labels"] if s["name"] == "step"
    }
    assert steps == {"4": (2, 1), "5": (1, 0)}
    assert [(f["fault"], f["refusals"]) for f in report["faults"]] == [("bad_request", 1)]
    assert all(report["seconds"][stage][0] > 0 for stage in ("start", "commands", "grading"))
    (listed_run,) = (each for each in get(run[0], "/runs")["runs"] if each["run"] == ODD)
    assert (listed_run["episodes"], listed_run["resolved"]) == (3, 1)


def test_a_rollout_and_the_lease_that_graded_it_are_one_episode(story):
    assert get(story.pool, "/report", run="first")["outcomes"] == {"tests_failed": 1}
    assert listed(story.pool, task="calc-1", episodes=True) == [story.wrong]


def test_filters_take_any_text_and_every_label_must_match(run):
    pool, right, wrong = run
    group = get(pool, f"/leases/{right}")["lease"]["group"]
    assert listed(pool, group=group) == [wrong, right]
    assert listed(pool, labels=json.dumps({"lease_id": MARKUP + ODD})) == [wrong, right]
    assert listed(pool, labels='{"step": 4, "turns": "1"}') == [right]
    assert get(pool, "/report", run=ODD, labels='{"step": 5}')["faults"] == []
    with pytest.raises(BadRequest, match="labels: must be a JSON object"):
        listed(pool, labels="step=4")


@pytest.mark.parametrize(
    "labels", [{str(n): "" for n in range(17)}, {"a": "x" * 257}, {"a=b": ""}, {"a": ["b"]}]
)
def test_labels_are_bounded(own, labels):
    with (
        pytest.raises(BadRequest, match="labels"),
        SyncPool(own.url, TOKEN).lease("image", labels=labels),
    ):
        pass


def test_an_export_has_each_episodes_commands_patch_and_tests(run):
    rejected, wrong, right = exported(run[0], ODD)
    assert [each["reward"] for each in (rejected, wrong, right)] == [0, 0, 1]
    assert (rejected["outcome"], rejected["labels"]) == ("patch_rejected", {"step": "5"})
    assert wrong["events"][1]["text"] == "echo wrong > answer" and "+wrong" in wrong["patch"]
    assert wrong["verdict"]["failed_tests"] == {"FAIL_TO_PASS": [TARGET], "PASS_TO_PASS": [ABSENT]}
    assert wrong["verdict"]["missing_tests"] == {ABSENT: f"{ABSENT}[1]"}
    (brief,) = exported(run[0], ODD, labels={"turns": 1}, details=False)
    assert brief["lease_id"] == run[1] and "events" not in brief


async def test_a_broken_export_goes_on_after_its_last_whole_line():
    async def episodes(request):
        if request.query.get("before") == "2.5":
            return web.Response(body=b'{"granted_at":1}\n')
        await (response := web.StreamResponse()).prepare(request)
        await response.write(b'{"granted_at":3}\n{"granted_at":2.5}\n{"gran')
        await eventually(lambda: file.getvalue())
        request.transport.abort()
        return response

    app, file = web.Application(), io.BytesIO()
    app.router.add_get("/episodes", episodes)
    async with Server(app) as server:
        assert await Pool(str(server.make_url(""))).export("r", file) == 3
    assert [json.loads(line)["granted_at"] for line in file.getvalue().splitlines()] == [3, 2.5, 1]


@pytest.mark.slow
def test_the_command_exports_to_a_pipe_or_a_file(run, tmp_path):
    settings = {"SWE_ENV_SERVER_URL": run[0].url, "SWE_POOL_TOKEN": READ_TOKEN}
    piped = swe_pool("export", ODD, "--label", "step=4", **settings)
    assert [json.loads(line)["lease_id"] for line in piped.stdout.splitlines()] == [run[2], run[1]]
    swe_pool("export", ODD, "--label", "step=4", "--out", tmp_path / "out", **settings)
    assert (tmp_path / "out").read_text() == piped.stdout
    assert "no episode" in swe_pool("export", "misspelt", **settings).stderr


@pytest.mark.slow
def test_forks_form_a_group_and_keep_the_labels(own, slim_image):
    pool = SyncPool(own.url, TOKEN)
    with pool.lease(slim_image, labels={"step": 1}) as box, box.fork(2, labels={"a": "b"}) as forks:
        one, two = (get(pool, f"/leases/{each.lease_id}")["lease"] for each in forks)
    assert one["group"] == two["group"] != ""
    assert one["labels"] == {"step": "1", "a": "b"}


@pytest.mark.slow
def test_validate_is_a_run(own, tmp_path):
    tasks = batch.save(tmp_path / "tasks.jsonl", [batch.task("a")])
    more = ["--out", tmp_path / "tuesday", "--repeats", 1, "--url", own.url]
    batch.run("validate", "--tasks", tasks, *more, "--no-confirm", env={"SWE_POOL_TOKEN": TOKEN})
    report = get(SyncPool(own.url, TOKEN), "/report", run="validate-tuesday")
    assert report["groups"] == {"gold:a": [1, 1, 1, 1], "unfixed:a": [1, 0, 0, 0]}


@pytest.mark.slow
@pytest.mark.parametrize("through", ["node", "gateway"])
async def test_the_queue_and_the_setup_are_stages_and_not_time_held(
    start_pool, cleanup, slim_image, through
):
    server = start_pool("--max-containers-per-node", 1)
    if through == "gateway":
        wait_for_nodes(server := cleanup.enter_context(gateway_to([server.url])))
    pool = Pool(server.url, patience=0)

    async def episode(**options):
        async with pool.lease(slim_image, run="r", **options) as box:
            pass
        return (await pool.request("GET", f"/leases/{box.lease_id}"))["lease"]

    async def has_a_queue():
        return (await pool.status()).waiting

    async with pool.lease(slim_image):
        with pytest.raises(PoolFull):
            await episode(wait=0)
        queued = asyncio.create_task(episode())
        await eventually(has_a_queue)
        await asyncio.sleep(3)
    for lease, stage in (
        (await queued, "queue_seconds"),
        (await episode(setup="sleep 3"), "setup_seconds"),
        (await episode(prepare="sleep 3"), "setup_seconds"),
    ):
        assert lease[stage] >= 3 > lease["ended_at"] - lease["granted_at"]
    (fault,) = (await pool.request("GET", "/report", params={"run": "r"}))["faults"]
    assert (fault["fault"], fault["refusals"]) == ("pool_full", 1)


@pytest.mark.slow
def test_a_gateway_counts_once_a_rollout_that_another_node_graded(plain_image):
    with (
        together(PoolProcess(), PoolProcess()) as nodes,
        gateway_to([node.url for node in nodes]) as gateway,
    ):
        wait_for_nodes(gateway)
        pool, tags = SyncPool(gateway.url), {"instance_id": "a", "run": "r"}
        with pool.lease(plain_image, labels={"lease_id": "mine"}, **tags) as box:
            box.exec("git apply", stdin=PATCH)
            patch = box.diff()
        (holder,) = (node for node in nodes if node.url == box.node_url)
        holder.terminate()
        holder.flags += ["--max-containers-per-node", "1"]
        with SyncPool(holder.start().url).lease(plain_image):  # It is full.
            wait_for_nodes(gateway)
            verdict = pool.evaluate(patch, "grep 42 answer", image=plain_image, **tags)
        assert verdict.evaluation_id[:8] != box.lease_id[:8]
        wait_until(lambda: get(pool, "/report", run="r")["outcomes"] == {"resolved": 1})
        (line,) = exported(pool, "r")
        assert (line["lease_id"], line["labels"]) == (box.lease_id, {"lease_id": "mine"})
        assert line["verdict"]["evaluation_id"] == verdict.evaluation_id

        holder.kill()
        with pytest.raises(EngineUnavailable, match="would lack the episodes of"):
            exported(SyncPool(gateway.url, patience=0), "r")
