"""The patches to grade: a file of predictions, or the tasks' own."""

from collections.abc import Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path

from eval_scripts.selection import Selection
from pool_tasks import TaskError, TaskSet, fields
from pool_tasks.json_rows import Row
from pool_tasks.sources import Source
from pool_tasks.spool import Spool


class GoldPatches:
    model = "gold"

    def __init__(self, tasks: TaskSet) -> None:
        self.sources = tasks.sources
        self._tasks = tasks

    def count(self, instance_id: str) -> int:
        return 1

    def patch(self, instance_id: str, sample: int = 0) -> str:
        if not (patch := self._tasks[instance_id].patch).strip():
            raise TaskError(f"{self._tasks.where(instance_id)}: {instance_id} has no gold patch")
        return patch

    def close(self) -> None:
        """The tasks belong to the caller."""


class Predictions:
    """The samples of each task, checked against `tasks` and kept on disk."""

    def __init__(
        self,
        paths: Sequence[str | Path],
        tasks: TaskSet,
        selection: Selection,
        model: str | None = None,
        skip_unknown: bool = False,
    ) -> None:
        self.sources = tuple(dict.fromkeys(map(str, paths)))
        self._tasks, self._selection = tasks, selection
        self._wanted_model, self._skip_unknown = model, skip_unknown
        self._models: set[str] = set()
        self._samples: dict[str, list[tuple[int, str]]] = {}
        """For each task, the file and the model of each sample."""
        self._spools: list[Spool] = []
        with ExitStack() as self._opened:
            for path in self.sources:
                self._spools.append(Spool(Source(path, hub=False), self._identify))
                self._opened.callback(self._spools[-1].close)
            if not self._samples:
                raise TaskError(f"{', '.join(self.sources)} holds no {self._what_is_missing()}")
            self._opened = self._opened.pop_all()

    @property
    def model(self) -> str:
        models = {model for samples in self._samples.values() for _, model in samples}
        return ", ".join(sorted(models - {""}))

    def count(self, instance_id: str) -> int:
        return len(self._samples.get(instance_id, ()))

    def patch(self, instance_id: str, sample: int = 0) -> str:
        spool = self._spools[self._samples[instance_id][sample][0]]
        return fields.text(spool.read(f"{sample} {instance_id}").value, "model_patch")

    def close(self) -> None:
        self._opened.close()

    def _identify(self, row: Row) -> tuple[str, str] | None:
        value = fields.as_row(row.value)
        instance_id = fields.instance_id(value, row.key)
        if "model_patch" not in value:
            raise ValueError(f"{instance_id} has no model_patch. Write null where there is none")
        fields.text(value, "model_patch")
        name = value.get("model_name_or_path")
        model = str(name) if type(name) is int else fields.text(value, "model_name_or_path").strip()
        self._models.add(model)
        if not self._is_wanted(model) or not self._selection.admits(instance_id):
            return None
        if instance_id not in self._tasks:
            if self._skip_unknown:
                return None
            raise ValueError(f"{instance_id} is not among the tasks. --skip-unknown leaves it out")
        samples = self._samples.setdefault(instance_id, [])
        if samples and samples[0][1] != model and self._wanted_model is None:
            raise ValueError(
                f"{instance_id} has patches from {samples[0][1]!r} and {model!r}. "
                "Choose one with --model, or take all as samples with --model '*'"
            )
        samples.append((len(self._spools), model))
        return f"{len(samples) - 1} {instance_id}", model

    def _is_wanted(self, model: str) -> bool:
        return self._wanted_model in (None, model) or fnmatchcase(model, self._wanted_model or "")

    def _what_is_missing(self) -> str:
        if not self._models:
            return "predictions"
        if not any(map(self._is_wanted, self._models)):
            models = ", ".join(map(repr, sorted(self._models)[:20]))
            return f"predictions by {self._wanted_model!r}. Its models: {models}"
        return "prediction for any of the chosen tasks"


Patches = GoldPatches | Predictions
