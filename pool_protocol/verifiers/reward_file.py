"""A verifier of the container's state, whose script writes the reward to a file."""

from typing import Literal

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from pool_protocol.errors import BadRequest
from pool_protocol.fields import PathName
from pool_protocol.verifiers.base import Run, Score, Verifier


class RewardFile(Verifier):
    """A reward of 1 or more resolves the task. The script's status plays no part."""

    takes = "state"
    kind: Literal["reward_file"] = "reward_file"
    reward_file: PathName

    @property
    def result_paths(self) -> tuple[str, ...]:
        return (self.reward_file,)

    def judge(self, run: Run, test_status: int | None) -> Score:
        try:
            reward = TypeAdapter(FiniteFloat).validate_python(run.results.get(self.reward_file))
        except ValidationError:
            raise BadRequest(f"the eval script wrote no number to {self.reward_file}") from None
        return Score(outcome=Score.of(reward >= 1).outcome, reward=reward)
