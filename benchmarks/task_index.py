"""The memory that a large dataset adds: 50,000 rows, about 500 MB, in each file format."""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROWS = 50_000
TARGET_MIB = 100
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


def _peak_mib() -> float:
    # On Linux, getrusage starts from the parent's peak, which would hide ours.
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_new_process(step: str, path: Path) -> Any:
    command = [sys.executable, "-m", "benchmarks.task_index", step, str(path)]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))


def main() -> bool:
    met = True
    print(f"Indexing {ROWS:,} tasks (target: under {TARGET_MIB} MiB added at the peak)")
    for name, file_name in FILES.items():
        with tempfile.TemporaryDirectory(prefix="swe-pool-bench-") as folder:
            path = Path(folder, file_name)
            in_new_process("write", path)
            found, size = in_new_process("measure", path), path.stat().st_size
        fits = found["mib"] < TARGET_MIB
        met &= fits
        print(
            f"  {name:<10} {size / 1e6:4.0f} MB  +{found['mib']:3.0f} MiB  "
            f"open {found['open']:4.1f} s  lookup {found['lookup'] * 1e3:.2f} ms  "
            f"{'met' if fits else 'MISSED'}",
            flush=True,
        )
    return met


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps({"write": write, "measure": measure}[sys.argv[1]](Path(sys.argv[2]))))
    else:
        sys.exit(0 if main() else 1)
