"""Runs pytest with a private engine in the place of the machine's."""

import os
import subprocess
import sys

from tests.support import images
from tests.support.building import NAMESPACE
from tests.support.engines import PrivateEngine

with PrivateEngine() as engine:
    engine.load(f"{NAMESPACE}/base", images.plain(), images.slim())
    print(engine.docker("info", "--format={{.ServerVersion}} {{.DriverStatus}}"), flush=True)
    command = [sys.executable, "-m", "pytest", *sys.argv[1:]]
    status = subprocess.call(command, env=os.environ | {"DOCKER_HOST": engine.host})
sys.exit(status)
