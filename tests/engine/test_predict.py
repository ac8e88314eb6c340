import weakref

import numpy as np
import pytest
from PIL import Image

from workers.core.errors import NonFiniteError
from workers.core.progress import Notice, Progress, listening
from workers.core.specs import EngineSpec, ModelInfo, RuntimeInfo, Timing
from workers.engine.predict import Prediction, Predictor
from workers.engine.session import EngineInfo, Reply
from workers.media.inputs import parse_frame, read_frame, resolve_input
from workers.media.sources import set_levels
from workers.tasks.embed.result import Embedding

ACTUAL = RuntimeInfo("fake", "1", "cpu", "fp32", "abc")


class Brightness:
    """An engine whose result for a frame is its first pixel."""

    def __init__(self, breaks_on=None):
        self.batches = []
        self._breaks_on = breaks_on

    def send(self, request):
        values = [int(image[0, 0, 0]) for image in request.images]
        self.batches.append(values)
        if self._breaks_on in values:
            raise NonFiniteError("The graph gave NaN.")
        timing = Timing(inference_ms=10 * len(values))
        return Reply([Embedding([v]) for v in values], EngineSpec("fake"), ACTUAL, timing, 0)


@pytest.fixture
def folder(tmp_path):
    for number in range(7):
        Image.new("RGB", (8, 8), (number, 0, 0)).save(tmp_path / f"{number}.png")
    return tmp_path


def events(engine, folder, key="key", **settings):
    info = EngineInfo(ModelInfo("embed", "m", ""), EngineSpec("fake", batch_size=3), key, False)
    return Predictor(engine, info, settings).over(resolve_input(folder)[0])


def results(stream):
    return {e.frame.file: int(e.result.vector[0]) for e in stream if isinstance(e, Prediction)}


def test_the_last_batch_is_short(folder):
    engine = Brightness()
    seen = list(events(engine, folder))
    assert engine.batches == [[0, 1, 2], [3, 4, 5], [6]]
    assert results(seen) == {f"{n}.png": n for n in range(7)}
    assert {e.timing.inference_ms for e in seen if isinstance(e, Prediction)} == {10}
    assert seen[-1] == Progress("Running", 7, 7)


def test_bad_frames_are_named_and_the_rest_keep_their_own_results(folder):
    (folder / "1.png").write_bytes((folder / "1.png").read_bytes()[:45])
    seen = list(events(Brightness(breaks_on=4), folder))
    assert results(seen) == {f"{n}.png": n for n in (0, 2, 3, 5, 6)}
    first, second = [e for e in seen if isinstance(e, Notice) and e.failed]
    assert "1.png" in first.text and second.text == "4.png: The graph gave NaN."


def test_cached_results_say_what_ran_and_damaged_ones_are_made_again(folder, home):
    wanted = results(events(Brightness(), folder))
    key = read_frame(parse_frame(str(folder / "4.png"))).key
    next(home.rglob(f"{key}.npz")).write_bytes(b"damaged")
    engine = Brightness()
    seen = [event for event in events(engine, folder) if isinstance(event, Prediction)]
    assert engine.batches == [[4]] and results(seen) == wanted
    assert seen[0].actual == ACTUAL and seen[0].timing is None


@pytest.mark.parametrize("change", ["engine", "settings", "file"])
def test_nothing_stale_comes_from_the_cache(folder, change):
    list(events(Brightness(), folder))
    if change == "file":
        Image.new("RGB", (9, 9), (99, 0, 0)).save(folder / "0.png")
    engine, changes = Brightness(), {"engine": {"key": "new"}, "settings": {"prompt": "cat"}}
    found = results(events(engine, folder, **changes.get(change, {})))
    assert engine.batches and found["0.png"] == (99 if change == "file" else 0)


def test_adding_renaming_or_changing_an_image_costs_at_most_that_image(folder):
    wanted = results(events(Brightness(), folder))
    (folder / "moved").mkdir()
    (folder / "2.png").rename(folder / "moved" / "z.png")
    Image.new("RGB", (8, 8), (50, 0, 0)).save(folder / "0 new.png")
    Image.new("RGB", (9, 9), (60, 0, 0)).save(folder / "5.png")
    wanted |= {"moved/z.png": wanted.pop("2.png"), "0 new.png": 50, "5.png": 60}
    engine = Brightness()
    assert results(events(engine, folder)) == wanted
    assert engine.batches == [[50], [60]]


def test_other_levels_give_other_results(folder):
    Image.fromarray(np.array([[3100, 3000, 3200]], np.uint16)).save(folder / "heat.png")
    assert results(events(Brightness(), folder))["heat.png"] in (127, 128)
    set_levels(resolve_input(folder)[0][0].source, (3000, 3255))
    engine = Brightness()
    assert results(events(engine, folder))["heat.png"] == 100
    assert engine.batches == [[100]]


def test_a_cache_that_cannot_be_written_is_mentioned_once(folder, home):
    (home / "cache").mkdir()
    (home / "cache" / "results").write_text("in the way")
    notices = []
    with listening(notices.append):
        assert len(results(events(Brightness(), folder))) == 7
    assert [n.failed for n in notices if isinstance(n, Notice)] == [False]


def test_frames_are_let_go_as_the_job_moves_on(folder):
    alive = []
    for event in events(Brightness(), folder):
        if isinstance(event, Prediction):
            alive.append(weakref.ref(event.frame))
            assert np.count_nonzero([ref() is not None for ref in alive]) <= 4
    assert len(alive) == 7
