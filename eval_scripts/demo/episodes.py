"""Four scripted agents, each given the same bug: `is_leap` calls 1900 a leap year."""

import asyncio
import time
from dataclasses import dataclass
from importlib.resources import files

from pool_client import Outcome, Pool, Verdict

_LOOK_AROUND = ("ls", "git log --oneline", "cat leap.sh", "cat test.sh", "bash test.sh")


@dataclass(frozen=True)
class Agent:
    name: str
    edit: str
    expected: Outcome


AGENTS = (
    Agent(
        "a right fix",
        "sed -i 's/4 == 0/& \\&\\& (year % 100 != 0 || year % 400 == 0)/' leap.sh",
        Outcome.RESOLVED,
    ),
    Agent(
        "a wrong fix", "sed -i 's/4 == 0/& \\&\\& year % 100 != 0/' leap.sh", Outcome.TESTS_FAILED
    ),
    Agent("deletes the test", "sed -i /1900/d test.sh", Outcome.TESTS_FAILED),
    Agent("changes nothing", "true", Outcome.PATCH_REJECTED),
)


@dataclass(frozen=True)
class Episode:
    """What an agent got, and the seconds that each step took as the client saw it."""

    agent: Agent
    verdict: Verdict
    lease: float
    commands: list[float]
    submit: float

    @property
    def as_expected(self) -> bool:
        return self.verdict.outcome == self.agent.expected


async def play_all(url: str, image: str, setup: str | None) -> list[Episode]:
    script = files(__package__).joinpath("evaluate.sh").read_text()
    async with Pool(url, patience=10) as pool:
        # As a trainer does with the next step's images, while the model is busy.
        await pool.prewarm(image, len(AGENTS), setup=setup)
        return await asyncio.gather(*(_play(pool, image, setup, each, script) for each in AGENTS))


async def _play(pool: Pool, image: str, setup: str | None, agent: Agent, script: str) -> Episode:
    clock = time.perf_counter
    began = clock()
    async with pool.lease(image, instance_id="demo", run="demo", setup=setup) as box:
        lease, commands = clock() - began, []
        for command in (*_LOOK_AROUND, agent.edit, "bash test.sh"):
            began = clock()
            await box.exec(command)
            commands.append(clock() - began)
        began = clock()
        verdict = await box.submit(script, network="none", timeout=60)
        return Episode(agent, verdict, lease, commands, clock() - began)
