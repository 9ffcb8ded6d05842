"""Patches that come from elsewhere than /diff."""

import pytest

from pool_client import Outcome
from tests.conformance.shell import sh
from tests.conformance.trees import evaluate_tree, tree_after, tree_of

FIX = """\
diff --git a/calc.py b/calc.py
--- a/calc.py
+++ b/calc.py
@@ -1,2 +1,2 @@
 def add(a, b):
-    return a + b
+    return b + a
"""
FIXED = b"def add(a, b):\n    return b + a\n"

NEW_FILE = """\
diff --git a/new.txt b/new.txt
new file mode 100644
--- /dev/null
+++ b/new.txt
@@ -0,0 +1 @@
+new
"""

BINARY_STUB = """\
diff --git a/picture.png b/picture.png
new file mode 100644
index 0000000..1234567
Binary files /dev/null and b/picture.png differ
"""

# Its first and last lines of context are wrong, so only `patch --fuzz` takes it.
NEEDS_FUZZ = """\
diff --git a/pkg/numbers.txt b/pkg/numbers.txt
--- a/pkg/numbers.txt
+++ b/pkg/numbers.txt
@@ -17,7 +17,7 @@
 seventeen
 18
 19
-20
+twenty
 21
 22
 twenty-three
"""

# Applied twice, as after a try that left it in place, this would add two lines.
INSERTION = """\
diff --git a/calc.py b/calc.py
--- a/calc.py
+++ b/calc.py
@@ -1,2 +1,3 @@
 def add(a, b):
     return a + b
+# once
"""


@pytest.fixture(scope="module")
def leased(judge):
    return evaluate_tree(judge, "")[0]


def changed(tree, leased):
    return {name for name in tree | leased if tree.get(name) != leased.get(name)}


def output_after(judge, patch, script):
    return judge.evaluate(patch, script, allow_empty_patch=True).output


def assert_rejected(judge, patch, reason):
    verdict = judge.evaluate(patch, "echo The script ran; false")
    assert (verdict.resolved, verdict.outcome) == (False, Outcome.PATCH_REJECTED)
    assert reason in verdict.error.lower()
    assert "The script ran" not in verdict.output


@pytest.mark.parametrize(
    "patch",
    [FIX.rstrip("\n"), f"Here is my fix:\n\n{FIX}", f"warning: something\n{FIX}".rstrip("\n")],
    ids=["last newline trimmed", "text before", "both"],
)
def test_a_patch_that_was_handled_as_text_applies(judge, patch):
    script = "git status --short; cat calc.py"
    assert output_after(judge, patch, script) == f" M calc.py\n{FIXED.decode()}"


def test_a_binary_patch_applies_with_its_last_newlines_trimmed(pool, varied_image, judge):
    with pool.lease(varied_image) as box:
        sh(box, r"printf '\0more' >>data.bin")
        expected, patch = tree_of(box), box.diff()
    assert evaluate_tree(judge, patch.strip())[0] == expected


@pytest.mark.slow
@pytest.mark.parametrize("patch", [FIX + BINARY_STUB, BINARY_STUB + FIX], ids=["last", "first"])
def test_a_binary_stub_is_dropped_with_a_warning_and_the_fix_applies(judge, leased, patch):
    tree, verdict = evaluate_tree(judge, patch)
    assert changed(tree, leased) == {"calc.py"}
    assert any("picture.png" in warning for warning in verdict.warnings)


@pytest.mark.slow
def test_a_patch_that_needs_fuzz_applies_from_a_clean_tree(judge, leased):
    patch = INSERTION + NEW_FILE + NEEDS_FUZZ
    tree, _ = evaluate_tree(judge, patch)
    assert changed(tree, leased) == {"calc.py", "new.txt", "pkg/numbers.txt"}
    script = "grep -c once calc.py; cat new.txt; sed -n 19,21p pkg/numbers.txt"
    assert output_after(judge, patch, script) == "1\nnew\n19\ntwenty\n21\n"


def test_a_patch_that_needs_a_three_way_merge_applies(pool, derive):
    # The tree has moved on since the patch was made: its context no longer matches.
    image = derive(
        "moved-on",
        "RUN (echo same; seq 20; echo same; seq 21 40) >list && git add list && git commit -qm 1"
        " && sed -i '18,20s/$/ new/; 24,26s/$/ new/' list && git commit -qam 2",
    )
    edit = "'22s/same/mine/' list"
    with pool.lease(image) as judge:
        earlier = "git clone -q --no-hardlinks . /tmp/old; cd /tmp/old; git checkout -q HEAD~"
        patch = sh(judge, f"set -e; {earlier}; sed -i {edit}; git diff")
        expected = sh(judge, f"sed {edit}")
        assert judge.exec("git apply --check", stdin=patch).returncode != 0
        assert output_after(judge, patch, "cat list") == expected


def test_a_patch_is_never_applied_in_reverse(judge):
    already_there = FIX.replace("-    return a + b", "-    return 0").replace("b + a", "a + b")
    verdict = judge.evaluate(already_there, "grep 'return 0' calc.py")
    assert not verdict.resolved


def test_a_patch_that_fits_only_in_part_is_rejected(judge):
    assert_rejected(judge, NEW_FILE + FIX.replace("a + b", "something else"), "calc.py")


@pytest.mark.parametrize("patch", ["", " \n\n", None])
def test_an_empty_patch_is_rejected(judge, patch):
    assert_rejected(judge, patch, "empty")


def test_prose_is_rejected(judge):
    assert_rejected(judge, "I changed calc.py, and the tests pass now.\n", "diff")


def test_a_patch_that_was_cut_as_output_is_rejected(judge):
    flood = judge.exec(f"cat; yes | head -c {9 << 20}", stdin=FIX)
    assert flood.truncated
    mark = next(line for line in flood.output.splitlines() if "truncated" in line)
    # The cut falls between two files, so git itself would apply what is left.
    assert_rejected(judge, f"{FIX}\n{mark}\n{NEW_FILE}", "truncat")


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--binary"])
def test_a_patch_that_carries_the_images_own_uncommitted_work_applies(pool, dirty_image, flags):
    with pool.lease(dirty_image) as box:
        sh(box, "sed -i 's/a + b/b + a/' calc.py; echo new >new.txt; echo mine >>generated.txt")
        expected, patch = tree_of(box), sh(box, f"git add -A && git diff --cached {flags}")
    assert "+# edited by the image" in patch
    assert tree_after(pool, dirty_image, patch) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "history",
    ["true", "git add -A; git commit -qm work; touch .git/index.lock", "rm -rf .git"],
)
def test_evaluate_in_a_used_lease_starts_from_the_tree_as_leased(pool, dirty_image, history):
    with pool.lease(dirty_image) as box:
        as_leased = tree_of(box)
        mess = (
            "echo junk >calc.py; sed -i 1d crlf.txt; rm -r pkg generated.txt; chmod -x run.sh;"
            " mkdir d; touch d/junk"
        )
        sh(box, f"set -e; {mess}; echo other >new.txt; {history}")
        tree, _ = evaluate_tree(box, NEW_FILE)
        assert changed(tree, as_leased) == {"new.txt"}
        assert box.read_file("/testbed/new.txt") == b"other\n"
