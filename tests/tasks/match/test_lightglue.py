import re
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial import cKDTree

from tests.support.matchers import graffiti_errors, real_weights, tiny_superpoint_lightglue
from workers.core.errors import WeightsError
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
from workers.models.catalog import load_model
from workers.models.checkpoints import read_state
from workers.models.preprocessing import rescale_points
from workers.tasks.match.lightglue import bucket
from workers.tasks.match.ransac import Ransac
from workers.tasks.match.requests import Extract, MatchFeatures, Verify

sizes = st.tuples(st.integers(1, 9000), st.integers(1, 9000))
ALL = 3840


def resized(image, size):
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))


def assert_same_rows(points, values, expected_points, expected_values, tolerance):
    """The same points to 0.01 px, in any order, with the same values."""
    assert len(points) == len(expected_points) > 10
    distances, rows = cKDTree(points).query(expected_points)
    assert distances.max() < 0.01
    np.testing.assert_allclose(values[rows], expected_values, atol=tolerance)


def lines(matches):
    return np.hstack([matches.points_a, matches.points_b])


@pytest.fixture(scope="module")
def transformers_pipeline(graffiti):
    """Two pairs of frames, each with transformers' own matches and scores."""
    from transformers import LightGlueForKeypointMatching, LightGlueImageProcessor

    model = LightGlueForKeypointMatching.from_pretrained(tiny_superpoint_lightglue()).eval()
    processor = LightGlueImageProcessor.from_pretrained(tiny_superpoint_lightglue())
    cases = []
    first, second = graffiti
    for a, b in [(first[:600], first[40:]), (resized(second[:600], (400, 300)), second[40:])]:
        with torch.inference_mode():
            output = model(
                **processor([resized(x, (160, 120)) for x in (a, b)], return_tensors="pt")
            )
        partners = output.matches.reshape(2, -1)[0].numpy()
        rows = np.flatnonzero(partners >= 0)
        points = output.keypoints[0].numpy() * (160, 120)
        ends = [
            rescale_points(own, (160, 120), frame.shape[1::-1])
            for own, frame in ((points[0, rows], a), (points[1, partners[rows]], b))
        ]
        cases.append(([a, b], np.hstack(ends), output.matching_scores.flatten()[rows].numpy()))
    return cases


def test_superpoint_on_each_engine_equals_transformers(transformers_pipeline, backend):
    engine = LoadedEngine(ModelSpec("match", str(tiny_superpoint_lightglue())), EngineSpec(backend))
    for pair, expected, scores in transformers_pipeline:
        (matches,) = engine.predict(pair).value
        assert_same_rows(lines(matches), matches.scores, expected, scores, 1e-3)


@pytest.fixture(scope="module", params=["disk", "aliked"])
def kornia_pipeline(request, graffiti):
    """The preset, a small pair of frames, and kornia's own features and matches."""
    from kornia.feature import ALIKED, DISK, LightGlue

    kind, folder = request.param, real_weights()
    extractor = (DISK() if kind == "disk" else ALIKED()).eval()
    name = "disk-depth-save.pth" if kind == "disk" else "aliked-n16.pth"
    extractor.load_state_dict(read_state(folder / name))
    matcher = LightGlue(None, input_dim=128, depth_confidence=-1, width_confidence=-1).eval()
    state = read_state(folder / f"{kind}_lightglue.pth")
    state = {re.sub(r"^(\w+_attn)\.(\d)", r"transformers.\2.\1", k): v for k, v in state.items()}
    assert matcher.load_state_dict(state, strict=False).missing_keys == ["confidence_thresholds"]
    pair = [resized(graffiti[0], (128, 96)), resized(graffiti[1], (128, 128))]
    with torch.inference_mode():
        found = [extractor(torch.tensor(x).permute(2, 0, 1)[None] / 255)[0] for x in pair]
        inputs = {
            f"image{number}": {
                "keypoints": own.keypoints[None],
                "descriptors": own.descriptors[None],
                "image_size": torch.tensor([frame.shape[1::-1]]),
            }
            for number, (own, frame) in enumerate(zip(found, pair, strict=True))
        }
        output = matcher(inputs)
    rows = output["matches"][0].T
    expected = torch.hstack([own.keypoints[side] for own, side in zip(found, rows, strict=True)])
    return f"{kind}-lightglue", pair, found, expected.numpy(), output["scores"][0].numpy()


def test_disk_and_aliked_on_each_engine_equal_kornia(kornia_pipeline, backend):
    preset, pair, found, expected, scores = kornia_pipeline
    engine = LoadedEngine(ModelSpec("match", preset, real_weights()), EngineSpec(backend))
    a, b = engine.send(Extract(pair, {"size": 128, "max_keypoints": ALL})).value
    for own, theirs in zip((a, b), found, strict=True):
        assert_same_rows(own.keypoints, own.descriptors, theirs.keypoints, theirs.descriptors, 1e-3)
    matches = engine.send(MatchFeatures(a, b, {"size": 128})).value
    assert_same_rows(lines(matches), matches.scores, expected, scores, 1e-3)


@pytest.mark.parametrize(
    ("preset", "backend"),
    [
        ("disk-lightglue", "openvino"),
        pytest.param("disk-lightglue", "torch", marks=pytest.mark.verify),
        pytest.param("disk-lightglue", "onnxruntime", marks=pytest.mark.verify),
        pytest.param("aliked-lightglue", "torch", marks=pytest.mark.verify),
        pytest.param("aliked-lightglue", "openvino", marks=pytest.mark.verify),
    ],
)
def test_graffiti_matches_within_3_px(data, graffiti, preset, backend):
    engine = LoadedEngine(ModelSpec("match", preset, real_weights()), EngineSpec(backend))
    (matches,) = engine.predict(graffiti).value
    right = (graffiti_errors(data, matches.points_a, matches.points_b) < 3).sum()
    print(f"{preset} on {backend}: {right} of {len(matches)}")
    assert right >= 300 if preset == "disk-lightglue" else right >= 250


def test_few_or_no_keypoints_give_no_geometry(graffiti, backend):
    engine = LoadedEngine(ModelSpec("match", str(tiny_superpoint_lightglue())), EngineSpec(backend))
    black, dot = np.zeros((4320, 7680, 3), np.uint8), np.full((1, 1, 3), 200, np.uint8)
    found = engine.predict([black, graffiti[0], graffiti[0], dot, dot, dot]).value
    assert [len(matches) for matches in found] == [0, 0, 0]
    for limit in (1, 3):
        (matches,) = engine.predict(graffiti, max_keypoints=limit).value
        assert len(matches) <= limit
        assert engine.send(Verify(matches, Ransac())).value.matrix is None


def test_superpoint_loads_from_the_authors_files(tmp_path, graffiti):
    from kornia.feature import LightGlue

    torch.manual_seed(0)
    shapes = {"1a": (64, 1), "1b": (64, 64), "2a": (64, 64), "2b": (64, 64), "3a": (128, 64)}
    shapes |= dict.fromkeys(("3b", "4a", "4b"), (128, 128))
    shapes |= {"Pa": (256, 128), "Pb": (65, 256), "Da": (256, 128), "Db": (256, 256)}
    layers = torch.nn.ModuleDict(
        {
            f"conv{name}": torch.nn.Conv2d(inputs, outputs, 1 if name in ("Pb", "Db") else 3)
            for name, (outputs, inputs) in shapes.items()
        }
    )
    for layer in layers.values():
        torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(layers.state_dict(), tmp_path / "superpoint_v1.pth")
    state = LightGlue(None, n_layers=2).state_dict()
    state = {re.sub(r"^transformers\.(\d)\.(\w+)", r"\2.\1", k): v for k, v in state.items()}
    torch.save(state, tmp_path / "superpoint_lightglue.pth")

    spec = ModelSpec("match", "superpoint-lightglue", tmp_path / "superpoint_v1.pth")
    engine = LoadedEngine(spec, EngineSpec("torch"))
    (found,) = engine.send(Extract([resized(graffiti[0], (128, 96))], {"size": 128})).value
    assert found.descriptors.shape[1] == 256
    assert ((found.keypoints >= 4) & (found.keypoints < (124, 92))).all()
    assert (
        len(engine.send(MatchFeatures(found, found, {"size": 128, "match_threshold": 0})).value) > 0
    )


def test_weights_are_found_by_name_or_by_content(tmp_path):
    def fingerprint(path):
        return load_model(ModelSpec("match", "disk-lightglue", path)).info.fingerprint

    shutil.copy(real_weights() / "disk_lightglue.pth", tmp_path / "a.pth")
    shutil.copy(real_weights() / "disk-depth-save.pth", tmp_path / "b.pth")
    given = (real_weights(), real_weights() / "disk_lightglue.pth", tmp_path)
    assert len(set(map(fingerprint, given))) == 1
    for wrong in ("aliked-n16.pth", "aliked_lightglue.pth"):
        with pytest.raises(WeightsError, match="holds no weights"):
            fingerprint(real_weights() / wrong)


@given(sizes, st.integers(64, 2048))
def test_buckets_suit_every_extractor_and_keep_the_orientation(frame, side):
    width, height = bucket(frame, side)
    assert width % 32 == height % 32 == 0
    assert abs(max(width, height) - side) <= 16
    assert (width - height) * (frame[0] - frame[1]) >= 0


@given(sizes, sizes)
def test_a_resize_keeps_the_edges_on_the_edges(old, new):
    edges = rescale_points(np.array([(0, 0), old]) - 0.5, old, new)
    np.testing.assert_allclose(edges, np.array([(0, 0), new]) - 0.5, atol=1e-3)
