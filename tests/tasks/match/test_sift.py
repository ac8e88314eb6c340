import numpy as np
import pytest
from PIL import Image

from tests.support.matchers import graffiti_errors
from workers.core.errors import UsageError
from workers.core.progress import listening
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
from workers.models.catalog import load_model
from workers.tasks.match import sift
from workers.tasks.match.ransac import Ransac, project
from workers.tasks.match.requests import Extract, MatchFeatures, Verify


def engine_on(backend="onnxruntime"):
    return LoadedEngine(ModelSpec("match", "sift"), EngineSpec(backend))


def test_weights_are_refused_rather_than_ignored(tmp_path):
    with pytest.raises(UsageError, match="takes no weights"):
        load_model(ModelSpec("match", "sift", tmp_path))


def test_each_engine_gives_opencvs_matches_on_graffiti(data, graffiti, backend):
    import cv2

    engine = engine_on(backend)
    a, b = engine.send(Extract(graffiti)).value
    reply = engine.send(MatchFeatures(a, b))
    pairs = cv2.BFMatcher().knnMatch(a.descriptors, b.descriptors, k=2)
    kept = [best for best, second in pairs if best.distance < 0.8 * second.distance]
    matches = reply.value
    np.testing.assert_array_equal(matches.points_a, a.keypoints[[m.queryIdx for m in kept]])
    np.testing.assert_array_equal(matches.points_b, b.keypoints[[m.trainIdx for m in kept]])
    assert (graffiti_errors(data, matches.points_a, matches.points_b) < 3).sum() >= 170
    assert reply.actual.runtime == backend
    assert "OpenCV" in str(reply.actual)


def test_frames_of_different_sizes_keep_their_own_pixels(graffiti):
    small = np.asarray(Image.fromarray(graffiti[0]).resize((400, 320), Image.Resampling.BOX))
    engine = engine_on()
    (matches,) = engine.predict([graffiti[0], small], size=400).value
    offsets = (matches.points_a + 0.5) / 2 - 0.5 - matches.points_b
    assert np.median(np.abs(offsets)) < 0.02
    geometry = engine.send(Verify(matches, Ransac())).value
    corner = project(np.array([[799.5, 639.5]]), geometry.matrix)
    np.testing.assert_allclose(corner, [[399.5, 319.5]], atol=0.2)


@pytest.mark.parametrize("shape", [(1, 1), (480, 640), (3, 500)])
def test_a_black_frame_has_no_matches(graffiti, shape):
    black = np.zeros((*shape, 3), np.uint8)
    found = engine_on().predict([black, graffiti[0], graffiti[0], black]).value
    assert [len(matches) for matches in found] == [0, 0]


@pytest.mark.parametrize(("limit", "expected"), [(1, 0), (3, 3)])
def test_a_few_keypoints_fix_no_geometry(graffiti, limit, expected):
    engine = engine_on()
    (matches,) = engine.predict(graffiti[:1] * 2, max_keypoints=limit).value
    assert len(matches) == expected  # the ratio test needs a second best
    assert engine.send(Verify(matches, Ransac())).value.matrix is None


@pytest.mark.parametrize("largest", [800, pytest.param(4096, marks=pytest.mark.verify)])
def test_an_8k_frame_is_reduced_and_says_so(graffiti, monkeypatch, largest):
    monkeypatch.setattr(sift, "_LARGEST_SIZE", largest)
    huge = np.asarray(Image.fromarray(graffiti[0]).resize((7680, 4320), Image.Resampling.BILINEAR))
    events = []
    with listening(events.append):
        (features,) = engine_on().send(Extract([huge])).value
    assert features.size == (7680, 4320)
    assert (features.keypoints.max(axis=0) > (7000, 4000)).all()
    assert any(f"reduced to {largest} px" in getattr(event, "text", "") for event in events)


@pytest.mark.parametrize(
    "settings",
    [{"size": 10}, {"size": 9000}, {"max_keypoints": 0}, {"ratio": 2}, {"match_threshold": np.nan}],
)
def test_impossible_settings_are_refused(graffiti, settings):
    with pytest.raises(UsageError):
        engine_on().predict(graffiti, **settings)
