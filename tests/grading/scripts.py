"""Patches and eval scripts for the plain image, in the form that SWE-bench's have."""

TARGET = "test_calc.py::test_add"
LISTS = {"FAIL_TO_PASS": [TARGET], "PASS_TO_PASS": [], "log_parser": "parse_log_pytest"}
PYTEST = "python3 -m pytest -rA -p no:cacheprovider test_calc.py"


def returning(expression):
    """A patch that changes what `add` returns."""
    return (
        "diff --git a/calc.py b/calc.py\n--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n"
        f" def add(a, b):\n-    return a + b\n+    return {expression}\n"
    )


FIXED = "grep 'b + a' calc.py"
"""A script that only a patch such as `RIGHT` passes."""
RIGHT = returning("b + a")
WRONG = returning("a - b")


def marked(test_command, before=""):
    """As in every SWE-bench script, the last line succeeds whatever the tests did."""
    return (
        f"#!/bin/bash\nset -uxo pipefail\ncd /testbed\n{before}\n"
        f": '>>>>> Start Test Output'\n{test_command}\n: '>>>>> End Test Output'\n"
        "git checkout HEAD test_calc.py\n"
    )
