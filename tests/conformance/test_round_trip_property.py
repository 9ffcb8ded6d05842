"""The round trip, over generated edits."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.conformance.shell import sh
from tests.conformance.trees import evaluate_tree, tree_of

EXISTING = [b"calc.py", b"crlf.txt", b"latin1.txt", b"data.bin", b"bare.txt", b"run.sh", b"link"]
NEW = [b"a b", "é".encode(), b"\xe9", b'"', b"\\", b"tab\t", b"new\nline", b"-x", b"*", b"a", b"b"]
PIECES = [b"\n", b"\r\n", b"\r", b" ", b"\0", b"\xff", b"text", b"--- a/x\n", b"@@ -1 +1 @@\n"]
PIECES += [b"\\ No newline at end of file\n", b"diff --git a/x b/x\n", "é\u2028".encode(), b"\f"]

names = st.sampled_from([*EXISTING, b"pkg", b"numbers.txt", *NEW])
paths = st.lists(names, min_size=1, max_size=2).map(b"/".join)
contents = st.lists(st.sampled_from(PIECES), max_size=8).map(b"".join) | st.binary(max_size=40)


def quoted(data):
    return "$'" + "".join(f"\\x{byte:02x}" for byte in data) + "'"


def printed(data):
    return "printf '" + "".join(f"\\x{byte:02x}" for byte in data) + "'"


@st.composite
def edits(draw):
    """One shell command. It may fail, as an agent's may: what counts is the tree that it leaves."""
    path, other = quoted(b"./" + draw(paths)), quoted(b"./" + draw(paths))
    content = printed(draw(contents))
    make_room = f'path={path}; mkdir -p "${{path%/*}}"; rm -rf {path}'
    commands = [
        f"{make_room}; {content} >{path}",
        f"{content} >>{path}",
        f"{make_room}; ln -s {other} {path}",
        f"rm -rf {path}",
        f"mv {path} {other}",
        f"cp -r {path} {other}",
        f"[ -f {path} ] && chmod {draw(st.sampled_from(['+x', '-x']))} {path}",
        f"sed -i 1d {path}",
    ]
    return draw(st.sampled_from(commands))


@pytest.mark.slow
def test_any_edits_survive_the_round_trip(pool, varied_image):
    with pool.lease(varied_image) as agent, pool.lease(varied_image) as judge:
        leased = tree_of(agent)
        sh(agent, "cp -a /testbed /root/leased")

        @settings(max_examples=25, phases=[Phase.generate])  # Shrinking would take many minutes.
        @given(st.lists(edits(), min_size=4, max_size=12))
        def round_trip(commands):
            # A new lease for each example would take most of the time.
            restore = "shopt -s extglob\nrm -rf ./!(.git); cp -a /root/leased/* ."
            sh(agent, "\n".join([restore, *commands, "true"]))
            expected, patch = tree_of(agent), agent.diff()
            assert (patch == "") == (expected == leased)
            assert evaluate_tree(judge, patch)[0] == expected

        round_trip()
