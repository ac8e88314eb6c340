"""Drafting and checking model cards. The window runs these in a child, as they load ONNX."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workers.core.errors import EngineError, FramescopeError, InputError, UsageError
from workers.core.frames import Frame, FrameSet, Pixels
from workers.core.paths import data_dir
from workers.core.progress import Notice, Progress, report
from workers.core.specs import ModelInfo
from workers.core.storage import content_key, write_bytes
from workers.core.text import file_stem
from workers.models.cards.draft import Draft
from workers.models.catalog import is_card
from workers.models.files import kinds

if TYPE_CHECKING:
    from workers.models.cards.trust import Factory

_TRIAL_FRAMES = 12


@dataclass(frozen=True)
class DraftRequest:
    file: Path
    task: str = ""  # empty: guess it
    sets: tuple[FrameSet, ...] = ()  # to try its guesses on
    answers: dict[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class CheckRequest:
    path: Path
    text: str | None = None  # in place of the file's, for a card that is not saved yet


def draft(request: DraftRequest) -> Iterator[Progress | Draft]:
    yield Progress(f"Reading {request.file.name}")
    from workers.engine.card_runner import CardRunner
    from workers.engine.card_trial import tried
    from workers.models.cards.drafting import draft_card

    file, answers = request.file, request.answers
    with CardRunner() as runner:
        if file.suffix.lower() in kinds.BUILT:
            refusal, signature = kinds.refusal_of_file(file), ""
            with suppress(EngineError, UsageError, OSError):  # its runtime need not be here
                signature = runner.session(file).signature
            raise InputError(refusal.message, f"{signature} {refusal.remedy}".strip())
        drafted = draft_card(file, lambda x: runner.session(file).run(x), request.task, answers)
        if request.sets:
            drafted = yield from tried(drafted, answers, trial_frames(request.sets), runner)
    yield drafted


def trial_frames(sets: Sequence[FrameSet]) -> list[Pixels]:
    from workers.engine.calibration import spread
    from workers.media.inputs import frame_sets, read_frames

    frames = []
    for frame in read_frames(frame_sets(spread(sets, _TRIAL_FRAMES))):
        if isinstance(frame, Frame):
            frames.append(frame.pixels)
        else:
            report(Notice(f"Left out: {frame.reason}"))
    if not frames:
        raise InputError("None of the frames to try the card on can be read.")
    return frames


def check(request: CheckRequest) -> Iterator[Progress | ModelInfo]:
    """Raises InputError if the card does not fit its graph."""
    yield Progress("Checking the card against its graph")
    from workers.models.cards.loader import model_of
    from workers.models.cards.reading import parse_card, read_card

    path, text = request.path, request.text
    yield model_of(read_card(path) if text is None else parse_card(text, path), str(path)).info


def drafted_path(file: Path, text: str) -> Path:
    """Where the window keeps a card. Other answers get another folder, so none is overwritten."""
    return data_dir() / "cards" / content_key(text)[:8] / f"{file_stem(file.stem)}.toml"


def save_card(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def card_beside(file: Path) -> Path | None:
    """A card in the graph's own folder that describes it."""
    from workers.models.cards.reading import read_card

    for path in sorted(islice(file.parent.glob("*.toml"), 200)):
        with suppress(FramescopeError, OSError):
            card = read_card(path)
            if card.file is not None and card.locate(card.file).samefile(file):
                return path
    return None


def factories_of(path: Path) -> list[Factory]:
    """The Python code that a card would run: its own, and that of the cards that it names."""
    from workers.models.cards.reading import read_card
    from workers.models.cards.trust import code_keys, read_factory

    own = read_card(path)
    named = filter(is_card, (getattr(own, key) or "" for key in own.path_keys))
    cards = [own, *(read_card(own.locate(name)) for name in named)]
    return [read_factory(card, key) for card in cards for key in code_keys(card)]
