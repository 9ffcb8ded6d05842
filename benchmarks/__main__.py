"""Runs the benchmarks, and fails if one misses its target."""

import argparse
import importlib
import sys
import time

BENCHMARKS = (
    "speed",
    "cores",
    "memory",
    "scale",
    "harness",
    "adapters",
    "task_index",
    "gateway",
    "kubernetes",
    "rootless",
)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}")
    names = parser.parse_args().names or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no benchmark {unknown.pop()}: choose from {', '.join(BENCHMARKS)}")
    sys.stdout.reconfigure(line_buffering=True)
    missed = []
    for name in names:
        module, began = importlib.import_module(f"benchmarks.{name}"), time.monotonic()
        print(f"\n== {name}: {module.__doc__.splitlines()[0]}\n")
        if not module.main():
            missed.append(name)
        print(f"({time.monotonic() - began:.0f} s)")
    if missed:
        sys.exit(f"\nMissed a target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
