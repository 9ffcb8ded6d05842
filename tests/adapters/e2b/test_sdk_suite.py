"""The SDK's own tests, from the checkout of e2b-dev/E2B that E2B_DIR names."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import pytest

from tests.adapters.support import point_e2b_at
from tests.support.images import derive

pytestmark = pytest.mark.skipif("E2B_DIR" not in os.environ, reason="needs E2B_DIR")

LIKE_E2BS_BASE = """
RUN echo user:x:1000:1000::/home/user:/bin/bash >>/etc/passwd && echo user:x:1000: >>/etc/group
RUN install -d -o user -g user /home/user
WORKDIR /home/user
USER user
"""
# The files and tests that need what docs/e2b.md lists as not served.
NOT_SERVED = {"test_watch", "test_metadata", "test_secured", "test_bash_command_scoped_env_vars"}
# In older checkouts it expects a link to have its target's type, which the pinned SDK has changed.
LEFT_OUT = NOT_SERVED | {"test_file_symlink"}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_all_pass_that_need_only_what_is_served(kind, server, monkeypatch, tmp_path):
    image = quote(derive("e2b-base", LIKE_E2BS_BASE), safe="")
    point_e2b_at(monkeypatch, server.url, options=f"/network=none/image={image}")
    monkeypatch.delenv("PYTHONPATH")  # It has a package `tests` too.
    folders = [f"tests/{kind}/sandbox_{kind}/{name}" for name in ("commands", "files", "pty")]
    flags = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--junitxml={tmp_path}/report.xml"]
    sdk = tmp_path / "sdk"  # Apart from the checkout's package, so that the installed one is used.
    shutil.copytree(Path(os.environ["E2B_DIR"], "packages/python-sdk/tests"), sdk / "tests")
    shutil.copy(Path(os.environ["E2B_DIR"], "packages/python-sdk/pytest.ini"), sdk)
    subprocess.run([sys.executable, "-m", "pytest", *flags, *folders], cwd=sdk)

    served = [
        case
        for case in ElementTree.parse(tmp_path / "report.xml").iter("testcase")
        if not LEFT_OUT & {case.get("name"), case.get("classname").rpartition(".")[2]}
    ]
    assert len(served) > 50
    assert [case.get("name") for case in served if len(case)] == []
