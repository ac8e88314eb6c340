"""Write the tiny recipe's data: clips of moving coloured squares, and their metadata."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from workers.core.storage import content_key, write_bytes
from workers.training.instancev import flags
from workers.training.instancev.clips import Video, write_video
from workers.training.instancev.masks import FRAMES_PER_LATENT, TOKEN_PIXELS
from workers.training.instancev.metadata import Instance, Row
from workers.training.program import run_program, say
from workers.training.settings import parse_flags

COLOURS = {
    "red": (230, 40, 40),
    "green": (40, 200, 60),
    "blue": (50, 80, 235),
    "yellow": (235, 215, 40),
}
BACKGROUND = (24, 24, 24)
PROMPT = "coloured squares move on a dark background"
SIZE, FRAMES = flags.TINY_SIZE, flags.TINY_FRAMES
CELLS = SIZE // TOKEN_PIXELS  # across and down; a cell is one of the transformer's tokens
_MOVES = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1), (1, -1), (-1, 1))


@dataclass(frozen=True)
class Square:
    colour: str
    side: int  # in cells
    path: tuple[tuple[int, int], ...]  # its corner's column and row, in each latent frame

    @property
    def phrase(self) -> str:
        return f"a {self.colour} square"

    def box(self, frame: int) -> tuple[int, int, int, int]:
        left, top = (cell * TOKEN_PIXELS for cell in self.path[-(-frame // FRAMES_PER_LATENT)])
        return left, top, left + self.side * TOKEN_PIXELS, top + self.side * TOKEN_PIXELS

    def cells(self) -> np.ndarray:
        """(latent frames, rows, columns)."""
        cells = np.zeros((len(self.path), CELLS, CELLS), bool)
        for grid, (column, row) in zip(cells, self.path, strict=True):
            grid[row : row + self.side, column : column + self.side] = True
        return cells


def scenes(*, held_out: bool) -> Iterator[list[Square]]:
    """Two or three squares that never overlap. A layout's hash decides if it is held out."""
    random = np.random.default_rng(int(held_out))
    while True:
        colours = random.permutation(list(COLOURS))[: random.integers(2, 4)]
        squares = [_square(str(colour), random) for colour in colours]
        if np.sum([square.cells() for square in squares], axis=0).max() == 1:
            layout = content_key(sorted((square.side, square.path) for square in squares))
            if (int(layout, 16) % 4 == 0) == held_out:
                yield squares


def _square(colour: str, random: np.random.Generator) -> Square:
    side = int(random.integers(1, 3))
    start, move = random.integers(0, CELLS - side + 1, 2), random.choice(_MOVES)
    path = [start]
    for _ in range(FRAMES // FRAMES_PER_LATENT):
        ahead = path[-1] + move
        move = np.where((ahead < 0) | (ahead > CELLS - side), -move, move)  # bounce
        path.append(path[-1] + move)
    return Square(colour, side, tuple((int(x), int(y)) for x, y in path))


def draw(squares: Sequence[Square]) -> Video:
    video = np.full((FRAMES, SIZE, SIZE, 3), BACKGROUND, np.uint8)
    for frame, picture in enumerate(video):
        for square in squares:
            left, top, right, bottom = square.box(frame)
            picture[top:bottom, left:right] = COLOURS[square.colour]
    return video


def write_dataset(metadata: Path, clips: int) -> None:
    """Clips that are there already are kept, and with them their cached latents."""
    lines = []
    for squares in islice(scenes(held_out=False), clips):
        name = f"clips/{content_key([vars(square) for square in squares])[:10]}.mp4"
        if not (metadata.parent / name).exists():
            write_video(metadata.parent / name, draw(squares))
        instances = tuple(
            Instance(square.phrase, {frame: [square.box(frame)] for frame in range(FRAMES)})
            for square in squares
        )
        lines.append(Row(name, PROMPT, instances).to_json() + "\n")
    write_bytes(metadata, "".join(lines).encode())


def main() -> None:
    given = parse_flags(flags.SQUARES, None, __doc__)
    write_dataset(Path(given.output_metadata), given.clips)
    say(f"{given.clips} clips of moving squares are listed in {given.output_metadata}")


if __name__ == "__main__":
    run_program(main)
