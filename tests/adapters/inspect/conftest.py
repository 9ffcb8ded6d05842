import os
import tempfile

import pytest

# These are read at import. They keep the tests off the network and out of the user's caches.
CACHES = tempfile.TemporaryDirectory(prefix="swe-pool-inspect-")
os.environ.update(HF_HUB_OFFLINE="1", INSPECT_DISPLAY="none")
for name in "HF_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "INSPECT_EVALS_CACHE_DIR":
    os.environ[name] = CACHES.name


@pytest.fixture(autouse=True)
def logs_out_of_the_way(tmp_path, monkeypatch):
    monkeypatch.setenv("INSPECT_LOG_DIR", str(tmp_path / "logs"))
