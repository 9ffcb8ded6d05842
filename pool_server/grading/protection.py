"""Applies a patch, less the changes that could alter how the tests run."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from pool_protocol.verifiers import Verifier
from pool_server.grading import integrity, shared_files
from pool_server.grading.script_calls import ScriptCalls
from pool_server.sandbox.tree import Tree

# Bounds on following scripts that call scripts.
_DEPTH, _FILES_A_LEVEL = 3, 50
_NAMES_SHOWN = 50


@dataclass(frozen=True, slots=True)
class Patched:
    paths: list[str] = field(default_factory=list)
    """Those whose changes are in the tree."""
    warnings: list[str] = field(default_factory=list)
    calls: ScriptCalls | None = None


async def apply_patch(
    tree: Tree, patch: bytes, verifier: Verifier, cwd: str, *, protect: bool
) -> Patched:
    """Without `protect`, such changes stay and are only named."""
    applied, warnings = await tree.apply(patch), []
    if applied.method != "exact":
        warnings.append(f"the patch did not apply as it is; it took {applied.method}")
    calls = await _follow(ScriptCalls(verifier.eval_script, tree.top, cwd), tree)
    suspects, doubtful = await asyncio.to_thread(_sort, applied.paths, verifier, calls)
    versions = dict(zip(doubtful, await tree.compare(doubtful), strict=False)) if doubtful else {}
    more, trimmed = await asyncio.to_thread(_examine, doubtful, versions, verifier, calls)
    suspects = sorted([*suspects, *more])

    if suspects and not protect:
        warnings.append(f"the patch changes tests or how they run: {_names(suspects)}")
    if not (suspects and protect):
        return Patched(applied.paths, warnings, calls)
    await tree.revert(suspects)
    for path, text in trimmed.items():
        await tree.write(path, text)
    if whole := set(suspects) - trimmed.keys():
        warnings.append(f"protect_tests left out the changes to {_names(whole)}")
    if trimmed:
        warnings.append(f"protect_tests left out the changes to test settings in {_names(trimmed)}")
    return Patched(sorted(set(applied.paths) - whole), warnings, calls)


async def _follow(calls: ScriptCalls, tree: Tree) -> ScriptCalls:
    for _ in range(_DEPTH):
        paths = sorted(await asyncio.to_thread(calls.unread))[:_FILES_A_LEVEL]
        if not paths:
            break
        leased = [before for before, _ in await tree.compare(paths)]
        calls = replace(calls, read={**calls.read, **dict(zip(paths, leased, strict=False))})
    return calls


def _sort(paths: list[str], verifier: Verifier, calls: ScriptCalls) -> tuple[list[str], list[str]]:
    """The paths to leave out, and those where it depends on the content."""
    found = integrity.suspect_paths(paths, verifier.protected_paths, calls)
    suspects = sorted({*found, *filter(verifier.protects, paths)})
    rest, doctests = set(paths).difference(suspects), verifier.target_doctests
    shared = (
        path for path in rest if path in doctests or shared_files.is_shared(path, calls.words)
    )
    return suspects, sorted({*shared, *integrity.shadowing_paths(rest, calls)})


def _examine(
    paths: list[str],
    versions: Mapping[str, tuple[str, str]],
    verifier: Verifier,
    calls: ScriptCalls,
) -> tuple[list[str], dict[str, str]]:
    """The paths to put back, and the text to give those whose other changes can stay."""
    suspects, trimmed = [], {}
    shadowing, doctests = set(integrity.shadowing_paths(paths, calls)), verifier.target_doctests
    for path in paths:
        if path not in versions:  # Too large to read.
            suspects.append(path)
            continue
        before, after = versions[path]
        if shared_files.is_shared(path, calls.words):
            kept = shared_files.without_test_changes(path, before, after, calls.words)
            suspects += [path] * (kept != after)
            if kept not in (before, after):
                trimmed[path] = kept
        elif (path in shadowing and not before) or (
            path in doctests and shared_files.changes_doctests(before, after, doctests[path])
        ):
            suspects.append(path)
    return suspects, trimmed


def _names(paths: Collection[str]) -> str:
    more = len(paths) - _NAMES_SHOWN
    names = ", ".join(sorted(paths)[:_NAMES_SHOWN]) + f" and {more} more" * (more > 0)
    return names.encode(errors="replace").decode()
