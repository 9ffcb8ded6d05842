"""What several samples of each task say: its pass rate, and pass@k over all tasks."""

from collections import Counter
from collections.abc import Iterable
from math import comb
from typing import NamedTuple


class Rate(NamedTuple):
    samples: int
    graded: int
    """A sample with no verdict is neither a pass nor a failure."""
    resolved: int

    @property
    def pass_rate(self) -> float | None:
        return self.resolved / self.graded if self.graded else None


class Band(NamedTuple):
    """A range of pass rates, with both ends."""

    low: float
    high: float

    def holds(self, rate: Rate) -> bool:
        return rate.pass_rate is not None and self.low <= rate.pass_rate <= self.high


class Estimate(NamedTuple):
    estimate: float
    tasks: int


def pass_at_k(rates: Iterable[Rate]) -> dict[int, Estimate]:
    """The chance that k samples hold a pass, without bias, over the tasks that have k verdicts."""
    counts = Counter((rate.graded, rate.resolved) for rate in rates)
    estimates = {}
    for k in range(1, max((graded for graded, _ in counts), default=0) + 1):
        enough = [(n, passes, tasks) for (n, passes), tasks in counts.items() if n >= k]
        total = sum(tasks for _, _, tasks in enough)
        solved = sum(tasks * (1 - comb(n - passes, k) / comb(n, k)) for n, passes, tasks in enough)
        estimates[k] = Estimate(solved / total, total)
    return estimates


def describe(estimates: dict[int, Estimate]) -> str:
    """For each power of two and the largest k. One that covers fewer tasks says how many."""
    return ", ".join(
        f"pass@{k} {estimate:.1%}"
        + f" ({tasks} of {estimates[1].tasks} tasks)" * (tasks < estimates[1].tasks)
        for k, (estimate, tasks) in estimates.items()
        if k.bit_count() == 1 or k == len(estimates)
    )
