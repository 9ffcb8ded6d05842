"""The patches to grade: a file of predictions, or the tasks' own."""

from pathlib import Path

from eval_scripts.selection import Selection
from pool_tasks import TaskError, TaskSet, fields
from pool_tasks.json_rows import Row
from pool_tasks.sources import Source
from pool_tasks.spool import Spool


class GoldPatches:
    model = "gold"

    def __init__(self, tasks: TaskSet) -> None:
        self.source = tasks.name
        self._tasks = tasks

    def __contains__(self, instance_id: object) -> bool:
        return instance_id in self._tasks

    def patch(self, instance_id: str) -> str:
        if not (patch := self._tasks[instance_id].patch).strip():
            raise TaskError(f"{self._tasks.where(instance_id)}: {instance_id} has no gold patch")
        return patch

    def close(self) -> None:
        """The tasks belong to the caller."""


class Predictions:
    """One patch a task, checked against `tasks` and kept on disk."""

    def __init__(
        self,
        path: str | Path,
        tasks: TaskSet,
        selection: Selection,
        model: str | None = None,
        skip_unknown: bool = False,
    ) -> None:
        self.source = str(path)
        self._tasks, self._selection = tasks, selection
        self._wanted_model, self._skip_unknown = model, skip_unknown
        self._model_of: dict[str, str] = {}
        self._models: set[str] = set()
        self._spool = Spool(Source(path, hub=False), self._identify)
        if not self._model_of:
            self.close()
            raise TaskError(f"{path} holds no {self._what_is_missing()}")

    @property
    def model(self) -> str:
        return ", ".join(sorted(set(self._model_of.values()) - {""}))

    def __contains__(self, instance_id: object) -> bool:
        return instance_id in self._model_of

    def patch(self, instance_id: str) -> str:
        return fields.text(self._spool.read(instance_id).value, "model_patch")

    def close(self) -> None:
        self._spool.close()

    def _identify(self, row: Row) -> str | None:
        value = fields.as_row(row.value)
        instance_id = fields.instance_id(value, row.key)
        if "model_patch" not in value:
            raise ValueError(f"{instance_id} has no model_patch. Write null where there is none")
        fields.text(value, "model_patch")
        name = value.get("model_name_or_path")
        model = str(name) if type(name) is int else fields.text(value, "model_name_or_path").strip()
        self._models.add(model)
        if self._wanted_model not in (None, model) or not self._selection.admits(instance_id):
            return None
        if instance_id not in self._tasks:
            if self._skip_unknown:
                return None
            raise ValueError(f"{instance_id} is not among the tasks. --skip-unknown leaves it out")
        if (other := self._model_of.setdefault(instance_id, model)) != model:
            raise ValueError(
                f"{instance_id} is a duplicate: it has patches from {other!r} and {model!r}. "
                "Choose one with --model"
            )
        return instance_id

    def _what_is_missing(self) -> str:
        if not self._models:
            return "predictions"
        if self._wanted_model is not None and self._wanted_model not in self._models:
            models = ", ".join(map(repr, sorted(self._models)[:20]))
            return f"predictions by {self._wanted_model!r}. Its models: {models}"
        return "prediction for any of the chosen tasks"


Patches = GoldPatches | Predictions
