"""Where a fine-tuning run keeps its data, and what its checkpoints say of themselves."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from workers.core.errors import InputError
from workers.core.storage import MALFORMED, require_version, write_json

FORMAT_VERSION = 1
FROZEN = "frozen-data"  # laid out as `labels export` lays out a COCO data set
DESCRIPTION = "trainer_state.json"  # written last: with it, a checkpoint counts as complete


@dataclass(frozen=True)
class Side:
    """The training frames, or the validation frames."""

    images: Path
    labels: Path

    @classmethod
    def of(cls, frozen: Path, name: str) -> Side:
        """`name` is "train" or "val"."""
        return cls(frozen / "images" / name, frozen / "annotations" / f"instances_{name}.json")


@dataclass(frozen=True)
class Description:
    task: str
    base_model: str  # as `--model` takes it
    base_key: str  # of its weights
    data_key: str  # of the training frames and their labels
    train: str  # "heads" or "everything"
    step: int

    def write(self, checkpoint: Path) -> None:
        own = {"version": FORMAT_VERSION, **asdict(self)}
        write_json(checkpoint / DESCRIPTION, {"global_step": self.step, "framescope": own})

    @classmethod
    def read(cls, checkpoint: Path) -> Description:
        try:
            return cls.parse((checkpoint / DESCRIPTION).read_bytes(), checkpoint)
        except OSError as error:
            raise InputError(f"{checkpoint} is not a complete checkpoint.") from error

    @classmethod
    def parse(cls, text: bytes, checkpoint: Path) -> Description:
        try:
            own = json.loads(text)["framescope"]
            require_version(checkpoint / DESCRIPTION, own["version"], FORMAT_VERSION)
            return cls(**{field.name: own[field.name] for field in fields(cls)})
        except (*MALFORMED, RecursionError) as error:
            raise InputError(f"{checkpoint} is not a checkpoint of this recipe.") from error
