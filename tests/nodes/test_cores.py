"""The files that list a machine's cores, and how containers are spread over them."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pool_client import Pool
from pool_server.runtime import cores
from pool_server.sandbox.programs import program

needs_two = pytest.mark.skipif(os.cpu_count() < 2, reason="needs more cores than a lease has")
COUNTS = """python3 -c 'import multiprocessing as m, os; print(os.cpu_count(), m.cpu_count())'
getconf _NPROCESSORS_ONLN; grep -c ^processor /proc/cpuinfo; grep -c ^cpu[0-9] /proc/stat
taskset -c 0-1023 env -i nproc; cat /sys/devices/system/cpu/online; taskset -pc $$ | cut -d: -f2
"""


@needs_two
async def test_the_kernels_lists_name_only_the_cores_of_a_lease(start_pool, plain_image):
    async with Pool(start_pool().url) as pool, pool.group(plain_image, 2, cpus=1) as boxes:
        seen = [(await box.exec(COUNTS)).output.split() for box in boxes]
    for *counts, listed, pinned in seen:
        assert (counts, listed) == (["1"] * 6, pinned)
    assert seen[0][-1] != seen[1][-1]


@needs_two
@pytest.mark.slow
async def test_a_pinned_lease_can_be_filtered_forked_and_read_from_outside(pool, slim_image):
    """On a large node, every lease is pinned."""
    async with pool.lease(slim_image, cpus=1, network="public") as box:
        await box.exec("echo new >file")
        async with box.fork(1) as (child,):
            assert (await child.exec("getconf _NPROCESSORS_ONLN")).output == "1\n"
        await box.exec("rm /bin/bash; kill -KILL -1")
        assert "+new" in await box.diff()


@needs_two
@pytest.mark.parametrize("wanted", [1, 4096])
def test_a_shell_pins_itself_where_the_runtime_has_not(wanted):
    script = f"{program('fit_cores')}\nfit_cores {wanted} 7; env -i nproc; echo ${{GOMAXPROCS-no}}"
    said = subprocess.check_output(["bash", "-c", script], text=True, env={"PATH": os.defpath})
    assert said.split() == (
        ["1", "1"] if wanted == 1 else [str(len(os.sched_getaffinity(0))), "no"]
    )


@given(st.sets(st.integers(0, 255), min_size=1), st.integers(1, 300), st.integers(0, 1000))
def test_a_window_reads_back_from_each_of_its_files(machine, count, start):
    window = cores.window(sorted(machine), count, start)
    cpuinfo = "".join(f"processor\t: {core}\nmodel\t: 1\n\n" for core in sorted(machine))
    stat = "cpu  9 9\n" + "".join(f"cpu{core} 1 1\n" for core in sorted(machine)) + "btime 1\n"
    files = cores.views(window, {cores.CPUINFO: cpuinfo, cores.STAT: stat})
    kept = [line.split()[0] for line in files[cores.STAT].splitlines()]
    assert kept == ["cpu", *(f"cpu{core}" for core in window), "btime"]
    assert len(set(window) & machine) == len(window) == min(count, len(machine))
    assert cores.from_list(files[cores.ONLINE]) == window
    assert files[cores.CPUINFO] == "".join(f"processor\t: {n}\nmodel\t: 1\n\n" for n in window)
