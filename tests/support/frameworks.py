"""What the tests of frameworks' adapters share."""

import json
import re
import subprocess
import sys
from functools import cache

from pool_client import SyncPool
from tests.support import images
from tests.support.building import locked, run
from tests.support.paths import ROOT

HAS_THE_FIX = "git cat-file --batch-all-objects --batch | grep -ac 'the fix'"
INTERFACES = "ls /sys/class/net"
MEMORY_LIMIT = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"
# It has no /testbed. Its user is not root, and its working folder is a repository with a future.
OWN_FOLDER = """
RUN mv /testbed /app && cd /app && git checkout -qb later && echo 'the fix' >fix && \\
    git add fix && git commit -qm Fix && git checkout -q main && \\
    echo agent:x:1000:1000::/app:/bin/bash >>/etc/passwd && chown -R 1000:1000 /app
WORKDIR /app
USER agent
"""


def example(page, language, image):
    """The page's first example in that language, on an image that is here."""
    found = re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return found[1].replace("my-task:latest", image)


def image_with_a_future():
    return images.derive("own-folder", OWN_FOLDER)


@cache
def real_task(shared, instance_id):
    """A row of SWE-bench Verified, whose image is built if need be."""
    path = shared / "tasks" / "tasks.jsonl"
    with locked("real-tasks"):
        run(sys.executable, path.with_name("build.py"), path)
    rows = map(json.loads, path.read_bytes().splitlines())
    return next(row for row in rows if row["instance_id"] == instance_id)


def lease_of_a_killed(program, *arguments, **options):
    """Runs a program until it prints the id of a lease that it holds, then kills it."""
    command = [sys.executable, "-c", program, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            lease_id = process.stdout.readline().strip()
            SyncPool().attach(lease_id).heartbeat()
        finally:
            process.kill()
    return lease_id
