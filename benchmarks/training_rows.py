"""Made-up rows with the columns of SWE-smith and of R2E-Gym, and their large fields."""

import json
import random
from functools import cache
from typing import Any


@cache
def _lines() -> list[str]:
    generator = random.Random(0)
    words = [generator.randbytes(4).hex() for _ in range(3000)]
    return [f"    {'_'.join(generator.choices(words, k=8))}\n" for _ in range(60_000)]


def _text(generator: random.Random, size: int) -> str:
    start = generator.randrange(len(_lines()) - size // 76)
    return "".join(_lines()[start : start + size // 76])


def swesmith(number: int) -> dict[str, Any]:
    """About 45 kB, mostly 500 test names. 128 repositories share the rows."""
    generator, repo = random.Random(number), f"owner__project{number % 128}.0123abcd"
    tests = [f"tests/t.py::{name}" for name in _text(generator, 38_000).split()]
    added = _text(generator, 800).replace("    ", "+")
    hunk = f"@@ -0,0 +1,{added.count('+')} @@\n{added}"
    return {
        "instance_id": f"{repo}.func_basic__{number}",
        "repo": f"swesmith/{repo}",
        "image_name": f"jyangballin/swesmith.x86_64.{repo.replace('__', '_1776_')}",
        "patch": f"diff --git a/a.py b/a.py\n--- a/a.py\n+++ b/a.py\n{hunk}",
        "problem_statement": _text(generator, 1500),
        "FAIL_TO_PASS": tests[:5],
        "PASS_TO_PASS": tests[5:],
    }


def r2e(number: int) -> dict[str, Any]:
    """About 330 kB, and one in 50 is 5 MB."""
    generator = random.Random(number)
    size, commit = 100_000 if number % 50 else 1_650_000, generator.randbytes(20).hex()
    before = _text(generator, size)
    change = {
        "header": {"file": {"path": "a.py"}},
        "old_file_content": before,
        "new_file_content": before + _text(generator, 300),
    }
    tests = _text(generator, 8000).split()
    return {
        "repo_name": "pandas",
        "commit_hash": commit,
        "docker_image": f"namanjain12/pandas_final:{commit}",
        "problem_statement": f"[ISSUE]\n{_text(generator, 1500)}[/ISSUE]",
        "expected_output_json": json.dumps(dict.fromkeys(tests, "PASSED")),
        "parsed_commit_content": json.dumps({"file_diffs": [change]}),
        "execution_result_content": json.dumps({"stdout": _text(generator, size)}),
    }
