"""An ordinary user with no Docker, and that user's pools.

Run as root, this makes such an account of `nobody`. Run as another user, it takes that user as is.
"""

import contextlib
import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from pool_server.runtime.rootless import cgroups
from pool_server.runtime.rootless.container import Container
from tests.support.paths import ROOT
from tests.support.pools import PoolProcess
from tests.support.waiting import wait_until

NOBODY = 65534
EVERYTHING = ("ids", "tun", "cgroups")
IS_ROOT = os.geteuid() == 0


class Account:
    """`gifts` are what it has of `EVERYTHING`."""

    def __init__(self, gifts=EVERYTHING):
        self.gifts = gifts
        self.home = Path(tempfile.mkdtemp(prefix="swe-pool-home-", dir="/var/tmp"))
        self.store = self.home / "store"
        self.archives = self.home / "archives"
        self.archives.mkdir()
        self.give(self.home)
        self._cgroups = []
        if IS_ROOT and "cgroups" in gifts:
            self._cgroups = sorted(set(cgroups.Cgroups().of(self.home.name).values()))
        for folder in map(Path, self._cgroups):
            folder.mkdir()
            self.give(folder, *folder.iterdir())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for top in self._cgroups:
            for folder, _, _ in os.walk(top, topdown=False):
                cgroups.remove({"": folder})
        for mapping in ([], ["--map-auto"]):
            as_owner = [] if IS_ROOT else ["unshare", "--map-root-user", *mapping]
            subprocess.run([*as_owner, "rm", "-rf", self.home], capture_output=True, check=False)

    @property
    def prefix(self):
        """Runs a command as this user."""
        if not IS_ROOT:
            return []
        needed = {str(Path(each).resolve()) for each in (sys.base_prefix, sys.prefix, ROOT)}
        script = ["bash", str(Path(__file__).with_name("as-nobody.sh")), str(self.home)]
        lists = [" ".join(self.gifts), "\n".join(self._cgroups), "\n".join(sorted(needed))]
        return ["unshare", "--mount", *script, *lists]

    @property
    def env(self):
        return {
            "SWE_POOL_ROOTLESS_DIR": str(self.store),
            "SWE_POOL_ARCHIVE_DIR": str(self.archives),
        }

    def give(self, *paths):
        for path in paths if IS_ROOT else ():
            os.chown(path, NOBODY, NOBODY)

    def provide(self, image):
        """Save an image of the machine's Docker engine, and return its name for a pool."""
        archive = self.archives / f"{hashlib.sha256(image.encode()).hexdigest()[:12]}.tar"
        if not archive.exists():
            subprocess.run(["docker", "save", "--output", archive, image], check=True)
            self.give(archive)
        return f"docker-archive:{archive}"

    def pool(self, *flags, **options):
        return RootlessPool(self, *flags, **options)


class RootlessPool(PoolProcess):
    def __init__(self, account, *flags, env=None, prefix=(), **options):
        env = {"SWE_POOL_RUNTIME": "rootless", **account.env, **(env or {})}
        super().__init__(*flags, env=env, prefix=[*prefix, *account.prefix], **options)
        self.account = account
        account.give(self.folder)

    def folders(self):
        found = self.account.store.glob(f"*/containers/{self.name}/*")
        return [each for each in found if not each.name.startswith(".")]

    def containers(self):
        return [each.name for each in self.folders()]

    def remove_leftovers(self):
        """As its operator would: with one more run that removes all on exit."""
        if self.folders():
            for folder in self.folders():
                with contextlib.suppress(OSError):
                    Container.load(folder).kill()
            self.flags = ["--on-exit", "remove"]
            self.start().terminate()
            self.kill()
            wait_until(lambda: not self.folders(), what=f"the removal of pool {self.name}")
