"""What the agent does in each task, under either framework."""

import os
import time
from pathlib import Path

COMMANDS = ["ls", "cat calc.py", "grep -n def calc.py"] * 3 + ["echo 42 >answer"]


async def solve(execute):
    """Ten commands, whose times go to the file that COMMAND_TIMES names."""
    times = []
    for command in COMMANDS:
        began = time.perf_counter()
        await execute(command)
        times.append(f"{time.perf_counter() - began}\n")
    with Path(os.environ["COMMAND_TIMES"]).open("a") as file:
        file.writelines(times)
