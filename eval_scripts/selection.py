"""Which tasks a command works on."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from pool_tasks import TaskError, TaskSet

_MAX_NAMED = 10


class Selection:
    """Each pattern is an id or a shell glob. Commas or white space may separate several."""

    def __init__(self, include: Iterable[str] = (), exclude: Iterable[str] = ()) -> None:
        self._include, self._exclude = _Patterns(include), _Patterns(exclude)

    def admits(self, instance_id: str) -> bool:
        included = not self._include.given or self._include.match(instance_id)
        return included and not self._exclude.match(instance_id)

    def choose(self, tasks: TaskSet) -> list[str]:
        """The ids to work on. An `--id` that matches nothing is a typing mistake."""
        refuse(
            f"--id {pattern} matches no task"
            for pattern in self._include.patterns
            if pattern not in tasks and not any(fnmatchcase(name, pattern) for name in tasks.ids)
        )
        if not (chosen := [name for name in tasks.ids if self.admits(name)]):
            raise TaskError("--id and --exclude leave no task")
        return chosen


class _Patterns:
    def __init__(self, values: Iterable[str]) -> None:
        values = list(values)
        self.given = bool(values)
        """True also for an empty value: `--id "$UNSET"` must not mean every task."""
        self.patterns = dict.fromkeys(" ".join(values).replace(",", " ").split())
        self._globs = [pattern for pattern in self.patterns if set(pattern) & set("*?[")]

    def match(self, name: str) -> bool:
        return name in self.patterns or any(fnmatchcase(name, glob) for glob in self._globs)


def require_gradable(tasks: TaskSet, instance_ids: Iterable[str]) -> None:
    refusals = ((name, tasks[name].refusal) for name in instance_ids)
    found = (f"{tasks.where(name)}: {refusal}" for name, refusal in refusals if refusal)
    refuse(found, "--skip-refused leaves such tasks out.")


def refuse(problems: Iterable[str], *cure: str) -> None:
    """Raise the first few problems together, if there are any."""
    if found := list(problems):
        more = [f"And {len(found) - _MAX_NAMED} more."] if len(found) > _MAX_NAMED else []
        raise TaskError("\n".join([*found[:_MAX_NAMED], *more, *cure]))
