"""Ten gold patches through `swe-pool eval` and through the official harness, in one run."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from datetime import datetime
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import docker

from tests.support.paths import SHARED
from tests.support.pools import clean_environment

TASKS = SHARED / "tasks" / "tasks.jsonl"
WORKERS = 2
TARGET, AIM = 3.0, 4.0
LISTS = ("FAIL_TO_PASS", "PASS_TO_PASS")
# The line of the harness's log at which each phase starts.
PHASES = {
    "start a container": "Creating container for",
    "apply the patch": "Intermediate patch for",
    "eval script": "Eval script for",
    "grade": "Test runtime:",
    "docker stop": "Attempting to stop container",
    "docker rm": "Attempting to remove container",
    "end": "removed successfully",
}


def why_not() -> str | None:
    if not TASKS.exists():
        return "it needs the real tasks in ../shared/tasks"
    if find_spec("swebench") is None:
        return "it needs the swebench extra"
    with closing(docker.from_env()) as client:
        for line in TASKS.read_text().splitlines():
            if not client.api.images(image := json.loads(line)["image"]):
                return f"it needs the image {image}, which build.py beside the tasks builds"
    return None


def timed(folder: Path, *arguments: object) -> float:
    """Run Python in `folder`, since the harness writes its logs wherever it is started."""
    folder.mkdir()
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env=clean_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(f"{folder.name} exited with {done.returncode}:\n{done.stdout[-4000:]}")
    return time.perf_counter() - started


def comparable(resolved: bool, tests: dict[str, Any] | None) -> dict[str, Any]:
    lists = (
        {name: {k: sorted(v) for k, v in tests[name].items()} for name in LISTS} if tests else {}
    )
    return {"resolved": resolved, **lists}


def run_ours(folder: Path) -> tuple[float, dict[str, Any], float]:
    """The time includes starting and removing a pool of its own."""
    command = ["-c", "from pool_cli.main import main; main()", "eval", "--tasks", TASKS]
    command += ["--predictions", "gold", "--out", ".", "--workers", WORKERS, "--official"]
    seconds = timed(folder, *command)
    lines = (folder / "results.jsonl").read_text().splitlines()[1:]
    verdicts = {result["instance_id"]: result["verdict"] for result in map(json.loads, lines)}
    found = {name: comparable(each["resolved"], each["tests"]) for name, each in verdicts.items()}
    return seconds, found, sum(verdict["duration"] for verdict in verdicts.values())


def run_harness(folder: Path) -> tuple[float, dict[str, Any], Counter[str]]:
    """swebench 5.0.2 removes only the containers that it made, and no image."""
    command = ["-m", "swebench.harness.run_evaluation", "--dataset_name", TASKS]
    command += ["--predictions_path", "gold", "--max_workers", WORKERS]
    seconds = timed(folder, *command, "--run_id", f"swe-pool-bench-{os.getpid()}")
    found, phases = {}, Counter[str]()
    for path in folder.glob("logs/**/gold/*/report.json"):
        for name, report in json.loads(path.read_text()).items():
            found[name] = comparable(report["resolved"], report.get("tests_status"))
        lines = path.with_name("run_instance.log").read_text().splitlines()
        starts = {phase: time_of(text, lines) for phase, text in PHASES.items()}
        for (phase, start), (_, end) in pairwise(starts.items()):
            phases[phase] += end - start
    return seconds, found, phases


def time_of(text: str, lines: list[str]) -> float:
    line = next(line for line in lines if " - INFO - " in line and text in line)
    return datetime.strptime(line[:23], "%Y-%m-%d %H:%M:%S,%f").timestamp()


def main() -> bool:
    if reason := why_not():
        print(f"Against the official harness: skipped, because {reason}")
        return True
    with tempfile.TemporaryDirectory(prefix="swe-pool-bench-") as scratch:
        # Ours goes first, so that any cold cache is at our cost.
        ours, our_results, evaluating = run_ours(Path(scratch, "swe-pool"))
        theirs, their_results, phases = run_harness(Path(scratch, "harness"))
    count = len(TASKS.read_text().splitlines())
    names = our_results.keys() | their_results.keys()
    differing = sorted(name for name in names if our_results.get(name) != their_results.get(name))
    resolved = sum(result["resolved"] for result in our_results.values())
    same, fast = not differing and resolved == count, theirs / ours >= TARGET
    print(f"{count} gold patches, {WORKERS} workers (target: {TARGET:g}x, aim: {AIM:g}x)")
    print(f"  official harness {theirs:6.1f} s, summed over the tasks:")
    for phase, seconds in phases.items():
        print(f"    {phase:<18} {seconds:6.1f} s")
    print(f"  swe-pool eval    {ours:6.1f} s, summed over the tasks:")
    print(f"    {'evaluations':<18} {evaluating:6.1f} s")
    print(f"  {theirs / ours:.1f}x faster: {'met' if fast else 'MISSED'}")
    print(
        f"  {resolved} of {count} resolved, per-test results differ for "
        f"{', '.join(differing) or 'none'}: {'met' if same else 'MISSED'}"
    )
    return same and fast


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
