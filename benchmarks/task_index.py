"""What a large dataset costs: to index in each file format, and to start a pool on it."""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import training_rows

ROWS = 50_000
TARGET_MIB = 100
POOL_TARGET_MIB = 300
TRAINING_SETS = {"swesmith": 60_000, "r2e": 4600}
LOOKUPS = 2000
FILES = {"JSON lines": "tasks.jsonl", "JSON": "tasks.json", "Parquet": "tasks.parquet"}


def make_rows() -> Iterator[dict[str, Any]]:
    """Rows of about 10 kB, each with text of its own, so that no format can share it."""
    generator = random.Random(0)

    def text(size: int) -> str:
        return generator.randbytes(size // 2).hex("\n", 40)

    for number in range(ROWS):
        yield {
            "instance_id": f"owner__project-{number}",
            "repo": "owner/project",
            "image": f"owner/project:{number}",
            "problem_statement": text(1500),
            "patch": text(1500),
            "test_patch": text(1500),
            "eval_script": text(2300),
            "FAIL_TO_PASS": json.dumps(text(160).split()),
            "PASS_TO_PASS": json.dumps(text(2500).split()),
            "log_parser": "parse_log_pytest",
        }


def write(path: Path) -> None:
    if path.suffix == ".parquet":
        import pyarrow
        import pyarrow.parquet

        # The defaults, as users have them: all rows in one row group.
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(make_rows())), path)
        return
    as_list = path.suffix == ".json"
    with path.open("w") as file:
        for number, row in enumerate(make_rows()):
            file.write(("," if number else "[") + json.dumps(row) if as_list else json.dumps(row))
            file.write("" if as_list else "\n")
        file.write("]" * as_list)


def measure(path: Path) -> dict[str, float]:
    """The rise in peak memory includes importing whatever the format needs."""
    from pool_tasks import TaskSet

    before, started = _peak_mib(), time.perf_counter()
    with TaskSet.open(path) as tasks:
        opened = time.perf_counter()
        assert len(tasks) == ROWS
        for number in random.Random(0).sample(range(ROWS), LOOKUPS):
            assert tasks[f"owner__project-{number}"].image == f"owner/project:{number}"
        lookup = (time.perf_counter() - opened) / LOOKUPS
    return {"mib": _peak_mib() - before, "open": opened - started, "lookup": lookup}


def write_training_set(path: Path) -> int:
    """As Parquet, the way the Hub has it. The name gives the family and the number of rows."""
    import pyarrow
    import pyarrow.parquet

    family, count = path.stem.split("-")
    make, size = getattr(training_rows, family), 0
    with pyarrow.parquet.ParquetWriter(path, pyarrow.Table.from_pylist([make(0)]).schema) as writer:
        for start in range(0, int(count), 100):
            numbers = range(start, min(start + 100, int(count)))
            writer.write_table(table := pyarrow.Table.from_pylist(list(map(make, numbers))))
            size += table.nbytes
    return size


def index(path: Path) -> dict[str, float]:
    from pool_tasks import TaskSet

    started = time.perf_counter()
    with TaskSet.open(path) as tasks:
        wall, cpu = time.perf_counter() - started, time.process_time()
        assert not tasks[tasks.ids[-1]].refusal
    return {"wall": wall, "cpu": cpu, "mib": _peak_mib()}


def start_a_pool(path: Path) -> dict[str, float]:
    """From the start of its process until it serves."""
    from tests.support.pools import PoolProcess

    started = time.perf_counter()
    with PoolProcess("--tasks", path) as pool:
        wall = time.perf_counter() - started
        ticks = Path(f"/proc/{pool.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        cpu = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        return {"wall": wall, "cpu": cpu, "mib": _peak_mib(pool.pid)}


def training_set(family: str, count: int) -> bool:
    with tempfile.TemporaryDirectory(prefix="swe-pool-bench-") as folder:
        path, cache = Path(folder, f"{family}-{count}.parquet"), {"XDG_CACHE_HOME": folder}
        size = in_new_process("write_training_set", path)
        time.sleep(2)
        first, later = (in_new_process(step, path, **cache) for step in ("index", "start_a_pool"))
        kept = sum(file.stat().st_size for file in Path(folder).glob("swe-pool/tasks/*"))
    fits = later["mib"] < POOL_TARGET_MIB
    cost = "{wall:5.1f} s ({cpu:5.1f} s of CPU) {mib:3.0f} MiB".format_map
    print(
        f"  {family:<8} {count:6,} rows {size / 1e6:5.0f} MB  index {cost(first)}  "
        f"kept {kept / 1e6:4.0f} MB  start {cost(later)}  {'met' if fits else 'MISSED'}",
        flush=True,
    )
    return fits


def _peak_mib(process: int | str = "self") -> float:
    # On Linux, getrusage starts from the parent's peak, which would hide ours.
    if (status := Path(f"/proc/{process}/status")).exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_new_process(step: str, path: Path, **variables: str) -> Any:
    command = [sys.executable, "-m", "benchmarks.task_index", step, str(path)]
    root = Path(__file__).parents[1]
    return json.loads(subprocess.check_output(command, cwd=root, env=os.environ | variables))


def main() -> bool:
    met = True
    print(f"Indexing {ROWS:,} tasks (target: under {TARGET_MIB} MiB added at the peak)")
    for name, file_name in FILES.items():
        with tempfile.TemporaryDirectory(prefix="swe-pool-bench-") as folder:
            path = Path(folder, file_name)
            in_new_process("write", path)
            time.sleep(2)  # The reader waits as long for a file that has just changed.
            found, size = (
                in_new_process("measure", path, XDG_CACHE_HOME=folder),
                path.stat().st_size,
            )
        fits = found["mib"] < TARGET_MIB
        met &= fits
        print(
            f"  {name:<10} {size / 1e6:4.0f} MB  +{found['mib']:3.0f} MiB  "
            f"open {found['open']:4.1f} s  lookup {found['lookup'] * 1e3:.2f} ms  "
            f"{'met' if fits else 'MISSED'}",
            flush=True,
        )
    print(f"Starting a pool on an indexed training set (target: under {POOL_TARGET_MIB} MiB)")
    for family, count in TRAINING_SETS.items():
        met &= training_set(family, count // 10) & training_set(family, count)
    return met


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(globals()[sys.argv[1]](Path(sys.argv[2]))))
    else:
        sys.exit(0 if main() else 1)
