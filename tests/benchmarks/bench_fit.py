"""What `card fit` costs, in passes of the card over the same frames."""

import os
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks.harness import Figure, side_by_side
from tests.support import SHARED
from tests.support.pipelines import FAULTS, Pipeline, copy_photos, open_session, yolo_card
from workers.compare.fit.job import fit
from workers.compare.fit.request import FitRequest
from workers.engine.card_runner import CardRunner
from workers.media.inputs import read_frames, resolve_input
from workers.models.cards.reading import read_card

QUICK = bool(os.environ.get("BENCH_QUICK"))
FRAMES = 24
MODEL = SHARED / "data" / "zoo" / "yolov8n.onnx"
# None of the usual normalisations is near this one, so the search runs to its end.
NO_ANSWER = Pipeline(mean=(0.9, -0.4, 0.3), std=(0.4, 2, 1))


def fitted(request, answers):
    answers.append(list(fit(request))[-1])


def run():
    cases = {"BGR": FAULTS["BGR"]} if QUICK else FAULTS | {"with no answer": (NO_ANSWER, {})}
    with tempfile.TemporaryDirectory() as temporary, CardRunner() as runner:
        folder = Path(temporary)
        photos = copy_photos(SHARED / "data", folder / "photos", FRAMES)
        card, sets = yolo_card(MODEL, folder / "card.toml"), tuple(resolve_input(photos)[0])
        model, session = runner.model(read_card(card)), open_session(MODEL)

        def one_pass():
            """On a session that is open already; each fit opens its own."""
            for frame in read_frames(sets):
                model.predict(runner.run, [frame.pixels], floor=0.25)

        for name, (pipeline, changes) in cases.items():
            request = FitRequest(card, sets, pipeline.save_coco(session, photos, folder / "a.json"))
            answers = []
            work = partial(fitted, request, answers)
            fitting, passing = side_by_side(work, one_pass, rounds=1)
            assert answers[-1].changes == changes, answers[-1]
            detail = f"{fitting:.1f} s and {answers[-1].inferences} inferences; {passing:.2f} s"
            title = f"card fit over one pass of {FRAMES} frames, {name}"
            yield Figure(title, fitting / passing, at_most=40, detail=detail)
