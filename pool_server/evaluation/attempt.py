"""One try at an evaluation, in the container that a lease has: patch, script and verdict."""

import asyncio
from dataclasses import dataclass, field

from pool_protocol.errors import ContainerLost
from pool_protocol.wire import EvaluateRequest, ListResults, Outcome, Verdict
from pool_server.evaluation.assignment import Assignment
from pool_server.evaluation.logs import EvaluationLogs
from pool_server.grading import integrity
from pool_server.grading.graders import Graders
from pool_server.grading.lists import Question
from pool_server.grading.log import summarize
from pool_server.sandbox.channel import KILLED, Ending
from pool_server.sandbox.commands import run_script
from pool_server.sandbox.login import Login
from pool_server.sandbox.sandbox import OutOfMemory, Sandbox
from pool_server.sandbox.tree import Tree


class DiedInside(ContainerLost):
    """The run was ended from within the container, so the patch may be to blame."""


@dataclass
class Attempt:
    request: EvaluateRequest
    assignment: Assignment
    evaluation_id: str
    logs: EvaluationLogs
    graders: Graders
    warnings: list[str] = field(default_factory=list)

    async def apply_patch(self, tree: Tree) -> None:
        assert self.assignment.patch
        applied = await tree.apply(self.assignment.patch.data)
        if applied.method != "exact":
            self.warnings.append(f"the patch did not apply as it is; it took {applied.method}")
        suspects = integrity.suspect_paths(applied.paths, self.assignment.hidden_paths)
        if shared := integrity.shared_configuration(set(applied.paths) - set(suspects)):
            versions = dict(zip(shared, await tree.compare(shared), strict=False))
            suspects += [
                path
                for path in shared
                if path not in versions or integrity.changes_test_settings(path, *versions[path])
            ]
        if not suspects:
            return
        names = ", ".join(suspects[:50]).encode(errors="replace").decode()
        if self.assignment.protect_tests:
            await tree.revert(suspects)
            self.warnings.append(f"protect_tests left out the changes to {names}")
        else:
            self.warnings.append(f"the patch changes tests or how they run: {names}")

    async def run_tests(
        self, sandbox: Sandbox, cwd: str, env: dict[str, str], login: Login | None, user: str | None
    ) -> Verdict:
        script, timeout = self.assignment.script.text, self.request.timeout
        oom_kills = sandbox.oom_kills
        async with self.logs.writing(self.evaluation_id) as log:
            try:
                ending = await run_script(
                    sandbox, script, log, cwd=cwd, env=env, timeout=timeout, login=login, user=user
                )
            except OutOfMemory:
                ending = None
        if ending is None:
            raise DiedInside("the container ran out of memory")
        killed = ending.status == KILLED and not ending.timed_out
        if not killed and (verdict := await self._grade(ending, log.overflowed)).resolved:
            return verdict
        await sandbox.prove_alive()
        # Scripts carry on past a killed test, and the memory that ran out may be the machine's.
        if ending.oom_kills > oom_kills:
            raise DiedInside("it ran out of memory")
        if killed:
            raise DiedInside("its own processes killed it")
        return verdict

    async def _grade(self, ending: Ending, overflowed: bool) -> Verdict:
        assignment, path = self.assignment, self.logs.path(self.evaluation_id)
        marked = assignment.script.marked
        try:
            log = await asyncio.to_thread(summarize, path, marked)
        except OSError as error:
            raise self.logs.unavailable(error) from error
        status = ending.status if log.test_status is None else log.test_status

        def verdict(outcome: Outcome, error: str = "", tests: ListResults | None = None) -> Verdict:
            returncode = -1 if ending.timed_out else status
            return self.verdict(outcome, error, returncode, log.tail, tests)

        if ending.timed_out:
            return verdict(Outcome.TIMEOUT, f"the script passed its {self.request.timeout:g} s")
        if overflowed and (marked or assignment.lists):
            return verdict(
                Outcome.NO_RESULTS, f"the log passed {self.logs.longest} bytes (--max-log)"
            )
        if assignment.lists:
            answer = await self.graders.ask(
                Question(
                    lists=assignment.lists,
                    log_path=str(path),
                    marked=marked,
                    test_status=log.test_status,
                )
            )
            if answer.tests is None:
                return verdict(Outcome.NO_RESULTS, answer.doubt)
            return verdict(_passed(answer.resolved), tests=answer.tests)
        if marked and log.test_status is None:
            return verdict(Outcome.NO_RESULTS, "the script ended before its tests did")
        return verdict(_passed(status == 0))

    async def without_a_run(self, outcome: Outcome, error: str) -> Verdict:
        async with self.logs.writing(self.evaluation_id) as log:
            await log.write(f"{error}\n".encode())
        return self.verdict(outcome, error, output=error)

    async def crashed(self, cause: DiedInside) -> Verdict:
        path = self.logs.path(self.evaluation_id)
        try:
            tail = (await asyncio.to_thread(summarize, path, self.assignment.script.marked)).tail
        except OSError:
            tail = ""
        return self.verdict(
            Outcome.CRASHED, f"the run died in two containers: {cause}", output=tail
        )

    def verdict(
        self,
        outcome: Outcome,
        error: str,
        returncode: int = -1,
        output: str = "",
        tests: ListResults | None = None,
    ) -> Verdict:
        return Verdict(
            resolved=outcome is Outcome.RESOLVED,
            outcome=outcome,
            graded_by=self.assignment.graded_by,
            returncode=returncode,
            output=output,
            error=error,
            tests=tests,
            warnings=[*self.assignment.warnings, *self.warnings],
            evaluation_id=self.evaluation_id,
        )


def _passed(passed: bool) -> Outcome:
    return Outcome.RESOLVED if passed else Outcome.TESTS_FAILED
