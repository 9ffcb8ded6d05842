"""One row of a dataset, and the fields that most families share. Bad ones raise ValueError."""

import json
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any, Protocol

from pydantic import ValidationError

from pool_protocol.fields import complaints
from pool_protocol.task import Environment, Task
from pool_protocol.verifiers import choose_verifier
from pool_tasks import fields

_NEEDS_ASSETS = (
    "it is a SWE-bench Multimodal row whose patches need the binary files in image_assets, "
    "which swe-pool does not download"
)


class Library(Protocol):
    """What a family may need besides its row. Its lack is an obstacle, and no fault of the row."""

    @property
    def copies(self) -> Sequence[Path]:
        """The user's copies of makers' repositories."""

    def twin(self, dataset: str, instance_id: str) -> Task | None:
        """Raises TaskError if that dataset cannot be loaded."""


class TaskRow:
    def __init__(
        self, value: Any, key: str | None, dataset: str, library: Library | None = None
    ) -> None:
        self.library = library
        self.fields = row = _without_slimes_wrapper(fields.as_row(value))
        # R2E-Gym's rows have no id.
        if not any(fields.is_absent(row.get(name)) for name in ("repo_name", "commit_hash")):
            key = f"{row['repo_name']}-{row['commit_hash']}"
        self.instance_id = fields.instance_id(row, key)
        self.repo = self.word("repo") or _repo_in(self.instance_id)
        self.image = self.word("image") or self.word("image_name") or self.word("docker_image")
        self.image = self.image or fields.text(nested(row.get("environment")), "image")
        self.source = self.word("data_source") or dataset

    def has(self, name: str) -> bool:
        return not fields.is_absent(self.fields.get(name))

    def word(self, name: str) -> str:
        return fields.text(self.fields, name).strip()

    def statement(self, *columns: str) -> str:
        """The problem statement, and under a heading, each of these columns that has text."""
        more = (f"{name.capitalize()}:\n{self.word(name)}" for name in columns if self.word(name))
        return "\n\n".join((fields.text(self.fields, "problem_statement"), *more))

    def swebench_image(self, owner: str) -> str:
        return f"{owner}/sweb.eval.x86_64.{self.instance_id.lower().replace('__', '_1776_')}:latest"

    def is_from(self, repos: Container[str]) -> bool:
        """A row saved to a file no longer names its dataset, so its repository stands in."""
        return not self.word("data_source") and self.repo.lower() in repos

    def task(
        self, *, image: str = "", log_parser: str = "", advice: str = "", obstacle: str = ""
    ) -> Task:
        """The task that SWE-bench's columns describe. The row's own image and parser come first."""
        row, image = self.fields, self.image or image
        if not image:
            raise ValueError(
                f"{self.instance_id} has no image, image_name or docker_image, and its data_source "
                "(without one, its repo) is not of SWE-bench or SWE-Gym, whose images are known"
            )
        lists = {name: fields.test_names(row, name) for name in ("FAIL_TO_PASS", "PASS_TO_PASS")}
        if lists["PASS_TO_PASS"] and lists["FAIL_TO_PASS"] is None:
            raise ValueError("the row has PASS_TO_PASS but no FAIL_TO_PASS, so it needs no fix")
        if (eval_type := self.word("eval_type").lower()) not in ("", "pass_and_fail", "fail_only"):
            raise ValueError(
                f"eval_type must be pass_and_fail or fail_only, not {eval_type[:80]!r}"
            )
        try:
            verifier = choose_verifier(
                **lists,
                eval_script=fields.text(row, "eval_script"),
                test_patch=fields.text(row, "test_patch"),
                log_parser=self.word("log_parser") or log_parser or None,
                eval_type=eval_type or None,
                repo=self.word("repo"),
                version=str(row["version"]) if self.has("version") else None,
                instance_id=self.instance_id,
            )
            return Task(
                instance_id=self.instance_id,
                problem_statement=fields.text(row, "problem_statement"),
                repo=self.repo,
                patch=fields.text(row, "patch"),
                environment=Environment(image=image),
                verifier=verifier,
                obstacle=obstacle or (_NEEDS_ASSETS if self._needs_assets() else None),
                advice="" if self.word("eval_script") else advice,
            )
        except ValidationError as invalid:
            raise ValueError(complaints(invalid)) from None

    def task_if_converted(self, family: str) -> Task:
        if self.word("eval_script") and self.word("log_parser"):
            return self.task()
        why = f"it is a row of {family}, which grades in a way that swe-pool does not implement"
        return self.task(obstacle=why)

    def _needs_assets(self) -> bool:
        assets = nested(self.fields.get("image_assets"))
        lists = (assets.get("patch"), assets.get("test_patch"))
        entries = (entry for found in lists if isinstance(found, list) for entry in found)
        return any(isinstance(entry, dict) and entry.get("path") for entry in entries)


def _without_slimes_wrapper(row: dict[str, Any]) -> dict[str, Any]:
    """Flatten {text, metadata: {instance, data_source}}."""
    metadata = nested(row.get("metadata"))
    if (instance := nested(metadata.get("instance"))) == {}:
        return row
    prompt = row["text"] if isinstance(row.get("text"), str) else ""
    given = {name: value for name, value in instance.items() if not fields.is_absent(value)}
    return {"problem_statement": prompt, **row, **metadata, **given}


def nested(value: Any) -> dict[str, Any]:
    # Tables hold a nested object as a JSON string.
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return {}
    return value if isinstance(value, dict) else {}


def _repo_in(instance_id: str) -> str:
    """The repository that an id of the form owner__name-123 names."""
    name, _, number = instance_id.rpartition("-")
    return name.replace("__", "/", 1) if "__" in name and number.isdigit() else ""
