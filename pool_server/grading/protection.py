"""Applies a patch, less the changes that could alter how the tests run."""

import asyncio

from pool_protocol.verifiers import Verifier
from pool_server.grading import integrity
from pool_server.sandbox.tree import Tree


async def apply_patch(tree: Tree, patch: bytes, verifier: Verifier, *, protect: bool) -> list[str]:
    """Returns warnings. Without `protect`, such changes stay and are only named."""
    applied, warnings = await tree.apply(patch), []
    if applied.method != "exact":
        warnings.append(f"the patch did not apply as it is; it took {applied.method}")
    hidden = await asyncio.to_thread(lambda: verifier.protected_paths)
    suspects = integrity.suspect_paths(applied.paths, hidden)
    if shared := integrity.shared_configuration(set(applied.paths) - set(suspects)):
        versions = dict(zip(shared, await tree.compare(shared), strict=False))
        suspects += [
            path
            for path in shared
            if path not in versions or integrity.changes_test_settings(path, *versions[path])
        ]
    if not suspects:
        return warnings
    names = ", ".join(suspects[:50]).encode(errors="replace").decode()
    if not protect:
        return [*warnings, f"the patch changes tests or how they run: {names}"]
    await tree.revert(suspects)
    return [*warnings, f"protect_tests left out the changes to {names}"]
