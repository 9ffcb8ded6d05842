"""Runs one submission. A fault of ours ends in a retry or an error, never in a verdict."""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from functools import partial

import structlog

from pool_protocol.errors import ContainerLost, EngineUnavailable, FileNotFound, PermissionDenied
from pool_protocol.verifiers import AnyVerifier, Outcome, Run, Score
from pool_protocol.verifiers.script import prepare_script
from pool_server import metrics
from pool_server.grading.capabilities import shows_a_denied_sandbox
from pool_server.grading.confirm.observation import Observation
from pool_server.grading.confirm.probing import Probe
from pool_server.grading.cores import Cores, is_overloaded
from pool_server.grading.logs import EvaluationLogs
from pool_server.grading.parsing import parse
from pool_server.grading.protection import Patched, apply_patch
from pool_server.grading.scorers import Scorers
from pool_server.grading.source import Source, Workplace
from pool_server.grading.submission import Submission
from pool_server.sandbox import commands, files
from pool_server.sandbox.channel import KILLED
from pool_server.sandbox.output import Capture
from pool_server.sandbox.patches import PatchRejected
from pool_server.sandbox.sandbox import OutOfMemory, Wrecked
from pool_server.sandbox.tree import BlobsLost

log = structlog.get_logger()
_FAIR_SHARE = 0.9
"""A timeout stands if the script could use this much of its limit."""
_LONGEST_STRETCH = 8


class DiedInside(ContainerLost):
    """The run was ended from within the container, so the patch may be to blame."""


class Starved(ContainerLost):
    """The run timed out while it waited for CPU."""


@dataclass(frozen=True, slots=True)
class _Unparsed:
    """A run that its own parser has yet to read, in the slot's next container."""

    run: Run
    lost_a_process: bool


class Trial:
    """One submission under one verifier, in as many containers as it takes to get a score."""

    def __init__(
        self,
        logs: EvaluationLogs,
        scorers: Scorers,
        cores: Cores,
        verifier: AnyVerifier,
        submission: Submission,
        log_id: str,
        *,
        watched: bool = False,
    ) -> None:
        self._logs, self._scorers, self._cores, self._watched = logs, scorers, cores, watched
        self._verifier, self._submission, self._log_id = verifier, submission, log_id
        self._is_last = False
        self._stretch = 1.0
        """What the limit is multiplied by, after a run that was starved."""
        self.patched = Patched()
        self.seen = Observation(unfinished=True)
        """What the probe saw of a `watched` run."""
        self.seconds = 0.0
        """How long the script ran."""
        self.sandbox_denied = False
        """The run failed, and its log says that it lacked a capability."""
        self.crash: Exception | None = None

    async def run(self, source: Source) -> Score:
        """The one retry loop. Only a run that dies from inside twice is the patch's own doing."""
        deaths = containers = 0
        while True:
            containers += 1
            self._is_last = containers >= source.containers or self._stretch == _LONGEST_STRETCH
            try:
                tried = await source.use(self._try)
                return tried if isinstance(tried, Score) else await self._parse(tried, source)
            except (ContainerLost, BlobsLost) as error:
                deaths += isinstance(error, DiedInside | Wrecked)
                if deaths and deaths == min(2, source.containers):
                    return await self._crashed(error)
                if self._is_last or containers >= source.containers:
                    raise EngineUnavailable(f"the evaluation could not finish: {error}") from None
                log.warning("grading again in a new container", cause=str(error) or "no base")
                metrics.REGRADES.inc()

    async def reject(self, reason: str) -> Score:
        async with self._logs.writing(self._log_id) as log_file:
            await log_file.write(f"{reason}\n".encode())
        return Score(outcome=self._submission.rejected_as, error=reason, output=reason)

    async def _parse(self, tried: _Unparsed, source: Source) -> Score:
        run = await source.use_parser_image(partial(parse, self._verifier.own_parser, tried.run))
        score = await self._score(run)
        if tried.lost_a_process and score.outcome is not Outcome.RESOLVED:
            raise DiedInside("it ran out of memory")
        return score

    async def _try(self, place: Workplace) -> Score | _Unparsed:
        verifier, sandbox = self._verifier, place.sandbox
        user = await place.root() if verifier.as_root else verifier.user
        if patch := self._submission.patch:
            try:
                protect = "protect_tests" in self._submission.guards
                self.patched = await apply_patch(
                    await place.tree(user), patch, verifier, place.cwd, protect=protect
                )
            except PatchRejected as rejection:
                await place.vouch_for_a_failure()
                return await self.reject(str(rejection))
        probe = Probe(sandbox, user) if self._watched else None
        if probe:
            await probe.install((await place.tree(user)).top, self.patched.paths, verifier)
        score = await self._run_and_score(place, user)
        if probe:
            self.seen = await probe.read()
        return score

    async def _run_and_score(self, place: Workplace, user: str | None) -> Score | _Unparsed:
        """A failure counts only if the container outlived it, and lost nothing for memory."""
        sandbox = place.sandbox
        oom_kills, limit = sandbox.oom_kills, self._verifier.timeout * self._stretch
        async with self._cores.turn(sandbox, place.cpus, limit) as turn:
            began = time.monotonic()
            run = await self._run_script(place, user, limit)
            self.seconds = time.monotonic() - began
        killed = run.status == KILLED and not run.timed_out
        if self._verifier.own_parser and not (killed or run.timed_out):
            await place.vouch_for_a_failure()
            return _Unparsed(run, sandbox.oom_kills > oom_kills)
        if not killed and (score := await self._score(run)).outcome is Outcome.RESOLVED:
            return score
        await place.vouch_for_a_failure()
        # Scripts carry on past a killed test, and the memory that ran out may be the machine's.
        if sandbox.oom_kills > oom_kills:
            raise DiedInside("it ran out of memory")
        if killed:
            raise DiedInside("its own processes killed it")
        if run.timed_out:
            await place.vouch_for_a_timeout()
            if turn.pace * self._stretch < _FAIR_SHARE:
                self._excuse_a_timeout(turn.pace)
        return score

    def _excuse_a_timeout(self, pace: float) -> None:
        """The pace is measured inside, where a patch could lie. Alone, it gives no error."""
        if not self._is_last or is_overloaded():
            self._stretch = min(1.25 / max(pace, 0.01), _LONGEST_STRETCH)
            raise Starved(f"the node is so busy that the script ran at {pace:.0%} speed")

    async def _run_script(self, place: Workplace, user: str | None, limit: float) -> Run:
        verifier, sandbox = self._verifier, place.sandbox
        login = await place.login() if verifier.login else None
        stale = verifier.result_paths if verifier.takes == "patch" else ()
        for path, text in (dict.fromkeys(stale, "") | verifier.files).items():
            await files.write_file(sandbox, place.path(path), text.encode())
        async with self._logs.writing(self._log_id) as log_file:
            try:
                ending = await commands.run_script(
                    sandbox,
                    prepare_script(verifier.eval_script),
                    log_file,
                    cwd=place.cwd,
                    env=place.env,
                    timeout=limit,
                    login=login,
                    user=user,
                )
            except OutOfMemory:
                ending = None
        if ending is None:
            raise DiedInside("the container ran out of memory")
        results = {}
        for path in verifier.result_paths:
            with contextlib.suppress(FileNotFound, PermissionDenied):
                await files.read_file(sandbox, place.path(path), found := Capture(1 << 20), user)
                results[path] = found.text()
        return Run(
            log=self._logs.path(self._log_id),
            status=ending.status,
            timed_out=ending.timed_out,
            log_is_cut=log_file.overflowed,
            results=results,
        )

    async def _score(self, run: Run) -> Score:
        try:
            score = await self._scorers.score(self._verifier, run)
            self.sandbox_denied = score.outcome is not Outcome.RESOLVED and await asyncio.to_thread(
                shows_a_denied_sandbox, run.log
            )
        except OSError as error:
            raise self._logs.unavailable(error) from error
        return score

    async def _crashed(self, cause: Exception) -> Score:
        self.crash = cause
        if not await asyncio.to_thread(self._logs.path(self._log_id).exists):
            await self.reject(str(cause))  # It died before the script began, and needs a log.
        cut_short = Run(log=self._logs.path(self._log_id), status=KILLED, timed_out=True)
        tail = (await self._score(cut_short)).output
        return Score(
            outcome=Outcome.CRASHED, error=f"the run died in each container: {cause}", output=tail
        )
