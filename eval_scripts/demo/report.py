"""What the demo prints of its episodes."""

from collections.abc import Sequence
from statistics import median

from rich import box
from rich.table import Table
from rich.text import Text

from eval_scripts.demo.episodes import Episode


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"


def table(episodes: Sequence[Episode]) -> Table:
    rows = Table("Agent", "Verdict", box=box.SIMPLE_HEAD)
    for heading in ("Reward", "Lease", "A command", "Diff, grade"):
        rows.add_column(heading, justify="right")
    for episode in episodes:
        verdict = episode.verdict
        rows.add_row(
            episode.agent.name,
            Text(verdict.outcome, style="green" if verdict.resolved else "yellow"),
            f"{verdict.reward:.1f}",
            duration(episode.lease),
            duration(median(episode.commands)),
            duration(episode.submit),
        )
    return rows


def surprise(episode: Episode) -> Text:
    verdict = episode.verdict
    headline = f"{episode.agent.name}: expected {episode.agent.expected}, got {verdict.outcome}"
    details = f"\n{verdict.error}\n{verdict.output}".replace("\n\n", "\n").rstrip()
    return Text.assemble((headline, "bold red"), details)
