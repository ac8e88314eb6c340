"""Tries a draft's guesses on the user's frames, and keeps those that give the surest results."""

from __future__ import annotations

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from workers.core.errors import InputError, NonFiniteError
from workers.core.frames import Pixels
from workers.core.progress import Progress, check_cancelled
from workers.engine.card_runner import CardRunner
from workers.media.drawing import draw_overlay, draw_scores
from workers.models.cards.draft import Candidate, Choice, Draft, Question, Values
from workers.models.cards.reading import parse_card
from workers.models.cards.support import Evidence
from workers.tasks import card_support, get_task

_FIRST_ROUND = 4  # frames, on which hopeless choices drop out
_CLOSE = 0.7  # of the best confidence
_MOST_SHOWN = 3
_PICTURE_SIDE = 640
_SHOWN_FROM = 0.25

Picks = dict[str, Choice]  # by the question's key


def tried(
    draft: Draft, answers: Mapping[str, Any], frames: Sequence[Pixels], runner: CardRunner
) -> Generator[Progress, None, Draft]:
    """The draft with the best choices first. One question is varied at a time."""
    asked = draft.open_questions(answers)
    if not all(question.choices for question in asked):
        return draft
    if card_support(draft.values["task"]).judge is None:
        return replace(draft, finding="No trial can judge this task's results, so none was made.")
    trial = _Trial(draft, answers, frames, runner)
    varied = [q for q in asked if q.tried and len(q.choices) > 1]
    varied.sort(key=lambda question: -len(question.choices))  # pixel values, which matter most
    picks = {question.key: question.choices[0] for question in varied}
    for question in varied:
        options = [picks | {question.key: choice} for choice in question.choices]
        for count in (_FIRST_ROUND, len(frames)):
            scores = []
            for done, option in enumerate(options):
                yield Progress(f"Trying {question.title.lower()}", done, len(options), "choices")
                scores.append(trial.evidence(option, count).confidence)
            best = options[_winner(scores, usual=bool(question.basis))]
            hopeful = np.array(scores) >= max(scores) / 3
            options = [options[0], *(o for o, h in zip(options[1:], hopeful[1:], strict=True) if h)]
        picks = best
    yield Progress("Drawing the results")
    return trial.conclude(picks, varied)


def _winner(scores: Sequence[float], *, usual: bool) -> int:
    """The choices come likeliest first, so a later one must win by more than chance.

    A count varies by its square root. The habit of a recognised family gets twice the allowance.
    """
    best = 0
    for rival, score in enumerate(scores):
        chance = math.sqrt(scores[best] + 0.25) * (1 if usual and best == 0 else 0.5)
        best = rival if score > scores[best] + chance else best
    return best


class _Trial:
    def __init__(
        self, draft: Draft, answers: Mapping[str, Any], frames: Sequence[Pixels], runner: CardRunner
    ) -> None:
        self._draft, self._answers, self._runner = draft, answers, runner
        self._frames = [*frames[::3], *frames[1::3], *frames[2::3]]  # the first few are spread too
        self._task = get_task(draft.values["task"])
        self._judged: list[tuple[Picks, int, Evidence]] = []

    def evidence(self, picks: Picks, count: int) -> Evidence:
        count, judge = min(count, len(self._frames)), card_support(self._task.name).judge
        assert judge is not None
        if known := [found for *key, found in self._judged if key == [picks, count]]:
            return known[0]
        check_cancelled()
        try:
            found = judge(self._predictor(picks), self._frames[:count])
        except NonFiniteError:
            found = Evidence(0, "no results", "it gives NaN or infinity")
        except InputError as error:  # such as a range that a quantized input cannot hold
            found = Evidence(0, "no results", error.message.removeprefix("card.toml").strip(":, ."))
        self._judged.append((picks, count, found))
        return found

    def conclude(self, picks: Picks, varied: Sequence[Question]) -> Draft:
        count, draft = len(self._frames), self._draft
        best = self.evidence(picks, count)
        where = f"{count} frames" if count > 1 else "1 frame"
        problem = best.junk or best.doubt
        rivals = [
            (found.confidence, others, found)
            for others, used, found in self._judged
            if used == count and others != picks and not (problem or found.junk or found.doubt)
        ]
        rivals.sort(key=lambda rival: -rival[0])
        close = [(p, e) for score, p, e in rivals if score >= _CLOSE * best.confidence]
        shown = [] if best.summary == "no results" else [(picks, best), *close][:_MOST_SHOWN]
        frame = self._telling_frame(picks) if shown else self._frames[0]
        candidates = tuple(self._candidate(own, found, frame) for own, found in shown)
        if problem:
            ways = "with every usual way of feeding it" if varied else "fed as this card says"
            said = f"On {where}, {ways}, {problem}."
            return replace(draft, candidates=candidates, finding=said, confirmed=False)

        def settled(question: Question) -> Question:
            if (pick := picks.get(question.key)) is None:
                return question
            kept = question.basis and pick == question.choices[0]
            basis = f"{question.basis}, and tried on {where}" if kept else f"the best on {where}"
            if tied := [p[question.key].title for p, _ in close if p[question.key] != pick]:
                basis += f"; close: {' or '.join(list(dict.fromkeys(tied))[:2])}"
            others = (choice for choice in question.choices if choice != pick)
            return replace(question, choices=(pick, *others), basis=basis)

        said = f"On {where} it gives {best.summary}."
        questions = tuple(map(settled, draft.questions))
        return replace(
            draft, questions=questions, candidates=candidates, finding=said, confirmed=True
        )

    def _predictor(self, picks: Picks) -> partial[Sequence[Any]]:
        answers: Values = {k: v for choice in picks.values() for k, v in choice.values.items()}
        text = self._draft.answered(picks).text(answers | dict(self._answers))
        model = self._runner.model(parse_card(text, Path("card.toml")))
        return partial(model.predict, self._runner.run)

    def _telling_frame(self, picks: Picks) -> Pixels:
        judge, predict = card_support(self._task.name).judge, self._predictor(picks)
        assert judge is not None
        return max(self._frames[:6], key=lambda frame: judge(predict, [frame]).confidence)

    def _candidate(self, picks: Picks, found: Evidence, frame: Pixels) -> Candidate:
        overlay = self._task.overlay(self._predictor(picks)([frame])[0], frame, _SHOWN_FROM)
        picture = Image.fromarray(frame)
        picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
        drawn = draw_overlay(np.asarray(picture), overlay, picture.width / frame.shape[1])
        return Candidate({key: choice.title for key, choice in picks.items()}, found.summary, drawn)


def side_by_side(candidates: Sequence[Candidate]) -> Pixels:
    """Each picture, with its choices and results in a corner."""
    tiles = []
    for candidate in candidates:
        lines = [(text, 0.0, (0, 0, 0)) for text in (*candidate.picks.values(), candidate.summary)]
        tiles.append(np.pad(draw_scores(candidate.picture, lines), ((4, 4), (4, 4), (0, 0))))
    return np.hstack(tiles)
