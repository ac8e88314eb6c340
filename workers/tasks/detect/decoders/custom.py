"""The user's own decode function, for a layout that no other decoder knows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError
from workers.models.cards.tensors import Shape, Tensor, fits, show
from workers.models.cards.trust import agreed_code
from workers.models.cards.user_code import UserFunction
from workers.models.preprocessing import Placement
from workers.tasks.detect.decoders.base import Candidates, Clues, Decoder, Outputs, RawOutputs
from workers.tasks.detect.masks import with_canvas_masks
from workers.tasks.detect.result import Detections
from workers.tasks.detect.schema import MAP_ROLES, DetectCard

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter

_NEEDED = ("boxes", "scores", "class_ids")


class CustomDecoder(Decoder):
    """It is handed every output by its name, or those that the card lists as maps."""

    box_format = "xyxy"

    def __init__(self, card: DetectCard) -> None:
        super().__init__(card)
        self._function = UserFunction(agreed_code(card, "decode")) if card.decode else None

    def recognise(self, graph: Drafter) -> float:
        return float("decode" in graph.answers)

    def draft(self, graph: Drafter) -> None:
        graph.settle_labels(None)

    def clues(self, tensors: Sequence[Tensor] | None) -> Clues:
        if self._function is None:
            raise self.card.refuse("style", 'this style needs decode = "FILE.py:FUNCTION".')
        every = {f"output {tensor.name}": (tensor.__eq__,) for tensor in tensors or ()}
        return self.if_named(*MAP_ROLES) or every

    def count_classes(self, outputs: Outputs, labels: int) -> int | None:
        return labels or None

    def depends_on(self) -> tuple[object, ...]:
        return (self._function.code.digest,) if self._function else ()

    def candidates(self, raw: RawOutputs) -> Candidates:
        assert self._function is not None
        # Copies, since a cache or a comparison may hold the arrays too.
        outputs = {raw.tensors[role].name: array.copy() for role, array in raw.arrays.items()}
        found = self._checked(self._function(outputs, raw.canvas))

        def add_masks(kept: Detections, rows: NDArray[np.intp], place: Placement) -> Detections:
            return with_canvas_masks(kept, found["masks"][rows], place, 0.5)

        return Candidates(
            *(found["boxes"], found["scores"], found["class_ids"].astype(np.int32)),
            *(found.get("keypoints"), found.get("angles"), add_masks if "masks" in found else None),
        )

    def _checked(self, given: object) -> dict[str, NDArray[Any]]:
        def refuse(problem: str) -> InputError:
            remedy = (
                "It returns a dict of boxes, scores and class_ids; and keypoints, angles or masks."
            )
            return self.card.refuse("decode", f"{self.card.decode} {problem}.", remedy)

        if not isinstance(given, Mapping) or not given.keys() >= set(_NEEDED):
            raise refuse(f"gave no dict with {', '.join(_NEEDED)}")
        try:
            found = {key: np.asarray(value, np.float32) for key, value in given.items()}
        except (TypeError, ValueError) as error:
            raise refuse(f"gave a value that is no array: {error}") from error
        count = found["scores"].size
        shapes: dict[str, list[Shape]] = {
            "boxes": [(count, 4)],
            "keypoints": [(count, "k", 3), (count, "k", 2)],
            "masks": [(count, "height", "width")],
            **{key: [(count,)] for key in ("scores", "class_ids", "angles")},
        }
        for key, array in found.items():
            if key not in shapes:
                raise refuse(f"gave the unknown key {key!r}")
            if not count and array.ndim == 1:  # an empty list
                sides = [side if isinstance(side, int) else 1 for side in shapes[key][0]]
                found[key] = np.zeros(sides, np.float32)
            elif not any(fits(array.shape, shape) for shape in shapes[key]):
                raise refuse(f"gave {key} of shape {show(array.shape)}, not {show(shapes[key][0])}")
            elif not np.isfinite(array).all() or (key == "class_ids" and (array < 0).any()):
                raise refuse(f"gave {key} that are NaN, infinite or out of range")
        return found
