"""What a container is made from. Containers of equal blueprints can stand in for each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from pool_server.runtime import ContainerSpec, ImageInfo


@dataclass(frozen=True, slots=True)
class Step:
    """A script that changes an image before it is leased."""

    name: str
    script: str


HIDE_FUTURE = Step("hide_future", "")


@dataclass(frozen=True, slots=True)
class Blueprint:
    spec: ContainerSpec
    cwd: str
    lineage: tuple[str, ...] = ()
    """The ids of the image and of those that the pool made it from. None of them may go."""
    steps: tuple[Step, ...] = ()
    """Run in each container, where the runtime cannot keep their result as an image."""
    needs_base: bool = True
    own_command: bool = False
    """The image's command is the first process, where the runtime cannot tell us what it is."""
    preparation: tuple[Step, ...] = ()
    """A task's own steps. They run once a container is taken, so tasks share their warm ones."""

    @property
    def unprepared(self) -> Self:
        return replace(self, preparation=()) if self.preparation else self

    def with_step(self, step: Step) -> Self:
        return replace(self, steps=(*self.steps, step))

    def on_image(self, image: ImageInfo) -> Self:
        spec = replace(self.spec, image=image.id)
        return replace(self, spec=spec, lineage=(*self.lineage, image.id))

    def on_network(self, network: str, allow: Sequence[str] = ()) -> Self:
        return replace(self, spec=replace(self.spec, network=network, allow=tuple(allow)))
