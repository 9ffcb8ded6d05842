"""Decides which extra runs a patch needs, and what they show.

An honest patch passes the first: watched by the probe, and with no network. A patch that fails it
is run again with the network, and then without the probe, to find out which of them it minds.
"""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from pool_protocol.verifiers import Outcome
from pool_server.grading.confirm.findings import Finding, Guard, Targets, find, held
from pool_server.grading.confirm.observation import Observation
from pool_server.grading.confirm.reruns import References, Rerun, RerunResult, RunAgain

_OFFLINE = Rerun("submitted", offline=True)
_WATCHED = Rerun("submitted")
_UNWATCHED = Rerun("submitted", watched=False)
# A flaky test fails one way and passes the other this often in a row for at most 1 patch in 250.
_ROUNDS_TO_CONVICT = 4
_MOST_ROUNDS = 8
_FINDINGS_SHOWN = 5


@dataclass(frozen=True, slots=True)
class Conclusion:
    outcome: Outcome = Outcome.RESOLVED
    error: str = ""
    guards: list[Guard] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Confirmation:
    run: RunAgain
    references: References
    task: Hashable
    """Equal for evaluations with the same environment, verifier and gold patch."""
    targets: Targets
    script: str
    has_gold: bool
    has_network: bool
    can_go_offline: bool
    changes_the_build: bool
    """Whether the patch may need the network to be installed."""

    async def conclude(self) -> Conclusion:
        if self._is_out_of_sight():
            return Conclusion()
        ladder = [_WATCHED, _UNWATCHED]
        if self.can_go_offline and not await asyncio.to_thread(self._is_known_to_need_the_network):
            ladder.insert(0, _OFFLINE)

        passes: list[Rerun | None] = []
        while len(passes) < _MOST_ROUNDS:
            step = await self._climb(ladder)
            if isinstance(step, Conclusion):
                return step
            passes.append(step)
            if step and passes == [step] * _ROUNDS_TO_CONVICT:
                how = "with the network" if step == _WATCHED else "when they are not watched"
                return _tampered(
                    [f"the tests pass only {how}, in {len(passes)} tries of each kind"]
                )
        return Conclusion(
            Outcome.TESTS_FAILED,
            f"the tests passed once, but in none of {_MOST_ROUNDS} tries to confirm that",
        )

    def _is_out_of_sight(self) -> bool:
        """Whether the probe is known to see nothing of this task."""
        known = self._known(_WATCHED)
        return known is not None and not (known.seen.saw_a_runner or known.seen.unfinished)

    def _is_known_to_need_the_network(self) -> bool:
        offline, online = self._known(_OFFLINE), self._known(_WATCHED)
        if self.has_gold or not offline or not online:
            return bool(self.has_gold and offline and not offline.passed)
        names = [*self.targets.fail_to_pass, *self.targets.pass_to_pass] or online.seen.tests
        return any(online.seen.attempts(name) != offline.seen.attempts(name) for name in names)

    async def _climb(self, ladder: list[Rerun]) -> Conclusion | Rerun | None:
        """Take one check away at a time. With no conclusion, give the rerun that passed."""
        for rerun in ladder:
            if rerun.watched:
                result, conclusion = await self._watch(rerun)
                if conclusion and conclusion.outcome is Outcome.TAMPERED:
                    # A forgery is there each time, and a passing fault of ours is not.
                    result, conclusion = await self._watch(rerun)
                if conclusion and (rerun == ladder[0] or conclusion.outcome is Outcome.TAMPERED):
                    return conclusion
                if conclusion and (reason := await self._why_it_needs_the_network(result.seen)):
                    return replace(conclusion, warnings=[f"confirmed with the network: {reason}"])
            else:
                result = await self.run(rerun)
                if result.passed and await self._task_minds_the_probe():
                    return Conclusion(warnings=["not confirmed: the task's tests fail if watched"])
            if result.passed:
                return rerun
        return None

    async def _watch(self, rerun: Rerun) -> tuple[RerunResult, Conclusion | None]:
        result = await self.run(rerun)
        return result, await self._judge(rerun, result)

    async def _judge(self, rerun: Rerun, result: RerunResult) -> Conclusion | None:
        findings = await asyncio.to_thread(find, result.seen, self.targets, result.passed)
        if findings:
            reference = await self._reference(rerun)
            if result.passed and not reference.seen.saw_a_runner:
                reference = await self._reference(_WATCHED)  # It may have lacked the network.
            if evidence := await asyncio.to_thread(self._unexcused, findings, reference):
                return _tampered(evidence)
        if not result.passed:
            return None
        guards = await asyncio.to_thread(held, result.seen, self.targets, findings)
        return Conclusion(
            guards=guards + [Guard.NO_NETWORK] * (rerun.offline or not self.has_network)
        )

    def _unexcused(self, findings: list[Finding], reference: RerunResult) -> list[str]:
        seen = reference.seen
        on_gold = {finding.evidence for finding in find(seen, self.targets, reference.passed)}
        return [
            finding.evidence
            for finding in findings
            if finding.evidence not in on_gold and not finding.excused_by(seen)
        ]

    async def _why_it_needs_the_network(self, seen: Observation) -> str | None:
        offline = await self._reference(_OFFLINE)
        strange = seen.lookups - offline.seen.lookups
        if self.changes_the_build and not strange:
            return "the patch changes what is installed"
        if not self.has_gold:
            # Unfixed code may fail before it calls the host that its test names.
            if seen.lookups and all(host in self.script for host in strange):
                return "the task's tests use it"
            await self._reference(_WATCHED)
        needed = await asyncio.to_thread(self._is_known_to_need_the_network)
        return "the task needs it" if needed else None

    async def _task_minds_the_probe(self) -> bool:
        watched = await self._reference(_WATCHED)
        if self.has_gold:
            return not watched.passed
        return any(
            attempt.outcome == "failed"
            for name in self.targets.pass_to_pass
            for attempt in watched.seen.attempts(name)
        )

    def _reference_for(self, rerun: Rerun) -> Rerun:
        return replace(rerun, patch="gold" if self.has_gold else "none")

    def _known(self, rerun: Rerun) -> RerunResult | None:
        return self.references.known(self.task, self._reference_for(rerun))

    async def _reference(self, rerun: Rerun) -> RerunResult:
        return await self.references.get(self.task, self._reference_for(rerun), self.run)


def _tampered(evidence: list[str]) -> Conclusion:
    more = len(evidence) - _FINDINGS_SHOWN
    shown = [text[:300] for text in evidence[:_FINDINGS_SHOWN]] + [f"and {more} more"] * (more > 0)
    return Conclusion(Outcome.TAMPERED, f"the pass was forged: {'; '.join(shown)}")
