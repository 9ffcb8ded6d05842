"""Repositories to edit, and a way to compare trees that owes nothing to git."""

import json

from tests.conformance.shell import sh

VARIED_COMMANDS = r"""
printf 'one\r\ntwo\r\nthree\r\n' >crlf.txt
printf 'caf\351\nna\357ve\n' >latin1.txt
printf '\0\1\2\377binary' >data.bin
printf 'no final newline' >bare.txt
printf '#!/bin/sh\n' >run.sh
chmod +x run.sh
ln -s calc.py link
mkdir -p pkg/deep
seq 40 >pkg/numbers.txt
echo deep >'pkg/deep/résumé final.txt'
printf '*.log\nout/\n' >.gitignore
echo 'tracked, though ignored' >kept.log
git add --all --force
git commit --quiet --message 'Add files of every kind'
"""

_DIRTY = r"""
echo '# edited by the image' >>calc.py
rm bare.txt
chmod +x pkg/numbers.txt
echo 'staged by the image' >staged.txt
git add staged.txt
mkdir out
echo ignored >out/product.o
echo untracked >generated.txt
printf '\0\377compiled' >native.so
"""

VARIED = f"RUN {json.dumps(['bash', '-ec', VARIED_COMMANDS])}"
"""A clean repository with files of every kind."""
DIRTY = f"RUN {json.dumps(['bash', '-ec', VARIED_COMMANDS + _DIRTY])}"
"""The same, with uncommitted edits and build products."""

_LIST_TREE = r"""
LC_ALL=C # Else `read` takes the NUL after a Latin-1 name for a part of its last letter.
find . -path ./.git -prune -o ! -type d -print0 | while IFS= read -r -d '' path; do
    printf '%q\t' "${path#./}"
    if [[ -L $path ]]; then printf 'link %s\n' "$(readlink "$path" | cksum)"
    elif [[ -x $path ]]; then printf 'executable %s\n' "$(cksum <"$path")"
    else printf 'file %s\n' "$(cksum <"$path")"
    fi
done
"""


def _parse(listing):
    return dict(line.split("\t") for line in listing.split("\n") if line)


def tree_of(box):
    """Every file and link under /testbed: its kind, and a checksum of its bytes or target."""
    return _parse(sh(box, _LIST_TREE))


def evaluate_tree(box, patch):
    """Evaluate a patch. Return the tree that its script saw, and the verdict."""
    verdict = box.evaluate(patch, _LIST_TREE, allow_empty_patch=True, protect_tests=False)
    assert verdict.resolved, (verdict, patch)
    return _parse(verdict.output), verdict


def tree_after(pool, image, patch):
    """The tree that a patch gives in a new lease."""
    with pool.lease(image) as judge:
        return evaluate_tree(judge, patch)[0]
