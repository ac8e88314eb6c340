"""What a card can say. None means: take it from the graph."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from workers.core.errors import InputError

FORMAT_VERSION = 1
MAX_SIDE = 8192
READY_SUFFIXES = (".om", ".engine", ".plan", ".trt", ".mxr")

Text = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Sides = Annotated[list[Side], Field(min_length=2, max_length=2)]  # height, width
Level = Annotated[int, Field(ge=0, le=255)]
Colour = Annotated[list[Level], Field(min_length=3, max_length=3)]
Number = Annotated[float, Field(ge=-1e6, le=1e6)]
Spread = Annotated[float, Field(ge=1e-6, le=1e6)]
Dtype = Literal["float32", "float16", "uint8", "bool", "int32", "int64"]
Layout = Literal["nchw", "nhwc"]
Activation = Literal["softmax", "sigmoid", "none"]
Interpolation = Literal[
    "nearest",
    "bilinear",
    "bicubic",
    "lanczos",
    "box",
    "hamming",
    "opencv-nearest",
    "opencv-bilinear",
    "opencv-bicubic",
    "opencv-lanczos",
    "opencv-area",
]
Resize = Literal["stretch", "pad", "letterbox", "fit", "shortest-edge"]
CroppingResize = Literal[Resize, "crop", "timm-crop", "timm-squash", "timm-border"]


class Card(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)

    version: Annotated[int, Field(ge=1)] = FORMAT_VERSION
    task: str
    file: Text | None = None
    factory: Annotated[str, Field(pattern=r"^[^\x00]+\.py:[A-Za-z_]\w*$")] | None = None
    weights: Text | None = None  # for the factory's module
    inputs: dict[str, Text] = {}  # role: tensor name
    outputs: dict[str, Text] = {}
    dtypes: dict[str, Dtype] = {}  # by input role, where there is no ONNX to tell

    path_keys: ClassVar[tuple[str, ...]] = ("file", "factory", "weights")  # these name files
    preset_keys: ClassVar[tuple[str, ...]] = ()  # those of them that may name a preset instead
    input_roles: ClassVar[tuple[str, ...]]
    output_roles: ClassVar[tuple[str, ...]]
    _path: Path = PrivateAttr(Path("card.toml"))
    _lines: dict[str, int] = PrivateAttr({})

    @property
    def path(self) -> Path:
        return self._path

    @property
    def takes_prompt(self) -> bool:
        return False

    def placed_at(self, path: Path, lines: dict[str, int] | None = None) -> Self:
        """Say where the card lies, and on which line each key stands."""
        self._path, self._lines = path, lines or {}
        return self

    def locate(self, name: str) -> Path:
        """A file that the card names."""
        return self._path.parent / os.path.expanduser(name)

    def refuse(self, key: str, problem: str, remedy: str = "") -> InputError:
        """An error that points at the key's line, if the card has that key."""
        line = self._lines.get(key) or self._lines.get(key.partition(".")[0])
        return InputError(f"{self._path}{f', line {line}' if line else ''}: {problem}", remedy)


class ImageCard(Card):
    size: Sides | None = None
    resize: Resize = "stretch"
    shortest_edge: Side | None = None  # for "shortest-edge", in place of `size`
    longest_edge: Annotated[int, Field(ge=1, le=1 << 20)] | None = None
    min_side: Side = 1  # "shortest-edge" stretches a thinner frame
    interpolation: Interpolation = "bilinear"
    width_first: bool = False  # as torch resizes; Pillow may take a very tall frame's height first
    pad_value: Level | None = None  # a grey level; None pads with zeros after normalising
    multiple_of: Annotated[int, Field(ge=1, le=256)] = 1  # for "fit" and "shortest-edge"
    channel_order: Literal["rgb", "bgr", "grey"] | None = None
    layout: Layout | None = None
    value_range: Literal[1, 255] | None = None
    mean: Annotated[list[Number], Field(min_length=1, max_length=3)] = [0.0]
    std: Annotated[list[Spread], Field(min_length=1, max_length=3)] = [1.0]

    input_roles: ClassVar[tuple[str, ...]] = ("image",)


class WholeImageCard(ImageCard):
    """For a result that has no place in the frame, so that the frame may be cropped."""

    resize: CroppingResize = "stretch"  # type: ignore[assignment]
    crop_fraction: Annotated[float, Field(ge=0.1, le=2)] = 1.0  # only timm's go past 1
    crop_size: Sides | None = None  # the centre of the resized frame
