"""One small task of our own, as a row of each family that has no script."""

from tests.batch.kit import FIX

TEST_PATCH = """\
diff --git a/test_sub.py b/test_sub.py
new file mode 100644
--- /dev/null
+++ b/test_sub.py
@@ -0,0 +1,5 @@
+import calc
+# EOF $(touch /tmp/ran) `touch /tmp/ran` '
+
+def test_sub():
+    assert calc.sub(3, 2) == 1
"""
TARGET = "test_sub.py::test_sub"
PYTEST = "python3 -m pytest -rA -p no:cacheprovider"
# The parsers are ours, with the interfaces of the makers'.
_READ = 'dict(row.split()[1::-1] for row in log.splitlines() if row[:7] in ("PASSED ", "FAILED "))'
LIVE_PARSER = f"def parser(log):\n    return {{k: v[:4].lower() for k, v in {_READ}.items()}}\n"
PRO_PARSER = f"""\
import json, sys
log = open(sys.argv[2]).read()
tests = [{{"name": name, "status": status}} for name, status in {_READ}.items()]
json.dump({{"tests": tests}}, open(sys.argv[3], "w"))
"""
_COLUMNS = {
    "gym": {"repo": "Project-MONAI/MONAI", "version": "1.3"},
    "rebench": {"install_config": {"test_cmd": PYTEST, "log_parser": "parse_log_pytest"}},
    "v2": {"install_config": {"test_cmd": ["true", f"{PYTEST} test_sub.py"], "log_parser": "mine"}},
    "live": {"test_cmds": [PYTEST], "log_parser": "pytest"},
    "multilang": {
        "rebuild_cmds": ["export BUILT=/tmp/log"],
        "test_cmds": [f"{PYTEST} >$BUILT"],
        "print_cmds": ["cat /tmp/log"],
        "log_parser": LIVE_PARSER,
    },
    "pro": {
        "before_repo_set_cmd": "git clean -fd\ngit checkout fix -- test_sub.py",
        "selected_test_files_to_run": '["test_sub.py"]',
        "dockerhub_tag": "acme.calc-1",
        "requirements": "Subtract.",
        "FAIL_TO_PASS": None,
        "fail_to_pass": f"['{TARGET}']",
    },
}
FAMILIES = tuple(_COLUMNS)


def row(family, **changes):
    shared = {"instance_id": family, "repo": "acme/calc", "problem_statement": "Add sub."}
    shared |= {"patch": FIX, "test_patch": TEST_PATCH, "FAIL_TO_PASS": [TARGET]}
    return shared | _COLUMNS[family] | changes


def makers_copy(folder):
    """Laid out as both Pro's repository and SWE-rebench V2's."""
    files = {
        "swe_bench_pro_eval.py": "",
        "run_scripts/pro/run_script.sh": f'set -e\n{PYTEST} "$1" $OPTION >&2\n',
        "run_scripts/pro/parser.py": PRO_PARSER,
        "dockerfiles/base_dockerfile/pro/Dockerfile": "FROM scratch\nENV OPTION='--tb=short'\n",
        "dockerfiles/instance_dockerfile/pro/Dockerfile": "",
        "lib/agent/swe_constants.py": "",
        "lib/agent/log_parsers.py": "import lib.agent.swe_constants\n"
        f"NAME_TO_PARSER = {{'mine': lambda log: {_READ}}}\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
