"""What can be asked of a model whose `details` say `takes_prompts`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from workers.core.errors import UsageError
from workers.core.frames import Pixels
from workers.models.base import Model, RunGraph
from workers.models.requests import Request
from workers.tasks.segment.sam2.prompts import SAM_PRESET, Bitmap, ObjectMask, Prompt

if TYPE_CHECKING:
    from workers.tasks.segment.sam2.model import Sam2

RESUME_FRAMES = 3  # how many stored frames refill an object's memory


@dataclass(frozen=True, eq=False)
class Encode(Request[None]):
    """Do the slow part of `MaskObjects` ahead. The last few frames are kept, by their pixels."""

    image: Pixels

    def answer(self, model: Model, run: RunGraph) -> None:
        _sam(model).encode(run, self.image)


@dataclass(frozen=True, eq=False)
class MaskObjects(Request[list[ObjectMask]]):
    """A mask for each prompt."""

    image: Pixels
    prompts: Sequence[Prompt]

    def answer(self, model: Model, run: RunGraph) -> list[ObjectMask]:
        return _sam(model).mask_objects(run, self.image, self.prompts)


@dataclass(frozen=True)
class StartFollowing(Request[None]):
    """Forget every object. An engine follows in one direction at a time."""

    backwards: bool = False

    def answer(self, model: Model, run: RunGraph) -> None:
        _sam(model).start_following(backwards=self.backwards)


@dataclass(frozen=True, eq=False)
class Anchor(Request[None]):
    """Masks that the user made on a frame, by object. They say what the object looks like."""

    index: int
    image: Pixels
    masks: dict[int, Bitmap]

    def answer(self, model: Model, run: RunGraph) -> None:
        _sam(model).follower.anchor(run, self.index, self.image, self.masks)


@dataclass(frozen=True, eq=False)
class FollowStep(Request[dict[int, ObjectMask]]):
    """The next frame: find `objects`, and take the masks of `known` as given (None: absent)."""

    index: int
    image: Pixels
    objects: Sequence[int] = ()
    known: dict[int, Bitmap | None] = field(default_factory=dict)

    def answer(self, model: Model, run: RunGraph) -> dict[int, ObjectMask]:
        return _sam(model).follower.step(run, self.index, self.image, self.objects, self.known)


def _sam(model: Model) -> Sam2:
    from workers.tasks.segment.sam2.model import Sam2

    if not isinstance(model, Sam2):
        raise UsageError(
            f"{model.info.name} cannot mask one object, or follow it.", f"Use {SAM_PRESET}."
        )
    return model
