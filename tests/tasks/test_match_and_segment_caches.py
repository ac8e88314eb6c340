"""What a changed setting reruns."""

import pytest

from tests.support.matchers import panning_frames
from tests.support.media import write_images
from tests.support.segmenters import tiny_dinov2
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
from workers.media.inputs import read_frames, resolve_input
from workers.tasks.match.pair import PairMatcher
from workers.tasks.match.ransac import Ransac
from workers.tasks.match.settings import MatchSettings
from workers.tasks.segment.clicks import Click
from workers.tasks.segment.job import Segmenter


class Counting:
    def __init__(self, model):
        self.engine, self.calls = LoadedEngine(model, EngineSpec("onnxruntime")), []

    def send(self, request):
        self.calls.append(type(request).__name__)
        return self.engine.send(request)

    def drain(self):
        calls, self.calls = self.calls, []
        return calls


@pytest.fixture
def frames(tmp_path):
    write_images(tmp_path, panning_frames(3))
    return list(read_frames(resolve_input(tmp_path)[0]))


def test_matching_repeats_only_the_steps_that_changed(frames):
    caller = Counting(ModelSpec("match", "sift"))

    def steps(a, b, **settings):
        matcher = PairMatcher(caller, caller.engine.info, MatchSettings(**settings), Ransac())
        shift = matcher.match(frames[a], frames[b]).geometry.matrix[0, 2]
        assert shift == pytest.approx(30 * (a - b), abs=1)
        return caller.drain()

    assert steps(0, 1) == ["Extract", "Extract", "MatchFeatures", "Verify"]
    assert steps(0, 2) == ["Extract", "MatchFeatures", "Verify"]
    assert steps(1, 0) == ["MatchFeatures", "Verify"]
    assert steps(0, 1, match_threshold=0.5) == ["Verify"]
    assert steps(0, 1, ratio=0.7) == ["MatchFeatures", "Verify"]
    assert steps(0, 1, max_keypoints=200) == ["Extract", "Extract", "MatchFeatures", "Verify"]


def test_a_new_click_runs_no_network(frames):
    caller = Counting(ModelSpec("segment", str(tiny_dinov2())))
    clicks = [(frames[0].ref, Click(50, 50)), (frames[0].ref, Click(200, 99))]
    areas = [
        Segmenter(caller, caller.engine.info, tuple(clicks[:count])).one(frames[0]).areas[1]
        for count in range(3)
    ]
    assert 0 == areas[0] < areas[1] < areas[2]
    assert caller.calls == ["Extract"]
