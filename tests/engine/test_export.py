"""An exported file gives the results of the model that it came from, or says that it cannot."""

import tomllib
from contextlib import closing
from dataclasses import fields

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.models.cards.test_models import extractor_card, matcher_graph, three_input_card
from tests.support import siglip, tiny_architectures, tiny_detectors
from tests.support.card_graphs import colour_segmenter, factory_card, write_card, yolo_graph
from tests.support.media import write_images
from tests.support.segmenters import random_deeplab, tiny_dinov2
from tests.support.tensor_graphs import brightness_graph, gain_graph
from tests.tasks.classify.models import colour_card, colour_graph, tiny_timm, tiny_vit
from workers.core.errors import InputError
from workers.core.specs import EngineSpec
from workers.engine.export_cards import Copy, WriteDescribed
from workers.engine.loaded import LoadedEngine
from workers.models.base import Description
from workers.models.cards import embedded
from workers.models.cards.tensors import read_signature
from workers.models.catalog import model_spec

_COARSE = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
FRAMES = [
    np.asarray(Image.fromarray(_COARSE).resize(size))
    for size in ((640, 480), (211, 333), (150, 150), (900, 40))
]


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def engine_of(task, model, engine="onnxruntime", weights=None):
    return closing(LoadedEngine(model_spec(task, str(model), weights), EngineSpec.parse(engine)))


def results(task, model, engine="onnxruntime", weights=None, frames=FRAMES):
    with engine_of(task, model, engine, weights) as loaded:
        return loaded.predict(frames).value


def assert_same(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        for field in fields(theirs):
            a, b = getattr(ours, field.name), getattr(theirs, field.name)
            if isinstance(b, np.ndarray):
                np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-4, err_msg=field.name)
            else:
                assert a == b


def assert_reopens(cli, task, wanted, frames=FRAMES):
    """As a bare file, and through its draft."""
    assert_same(results(task, "out.onnx", frames=frames), wanted)
    drafted = cli("card", "draft", "out.onnx", "-o", "out.toml", "--force", "--json").json
    assert (drafted["card"]["task"], drafted["guessed"]) == (task, [])
    assert_same(results(task, "out.toml", frames=frames), wanted)


def export(cli, task, model, *flags):
    return cli("export", task, "--model", model, "-o", "out.onnx", "--json", *flags).json


def saved(make, *arguments, **settings):
    def folder(path):
        make(path, *arguments, **settings)
        return path

    return folder


def architecture(kind):
    return lambda folder: tiny_architectures.save_tiny(kind, folder)


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.verify)


@pytest.mark.parametrize(
    ("task", "make"),
    [
        pytest.param("detect", lambda _: tiny_detectors.tiny_detr(), id="detr"),
        pytest.param("embed", lambda _: siglip.tiny_siglip(), id="siglip"),
        slow("classify", saved(tiny_timm), id="timm"),
        slow("classify", saved(tiny_vit), id="vit"),
        slow("classify", saved(tiny_vit, problem_type="multi_label_classification"), id="multi"),
        *(slow("segment", architecture(k), id=k) for k in ("segformer", "mobilevit")),
        *(slow("detect", architecture(k), id=k) for k in ("rt_detr", "conditional_detr")),
    ],
)
def test_a_hub_model_reopens_as_itself(cli, tmp_path, task, make):
    folder = make(tmp_path / "model")
    assert export(cli, task, folder)["with_card"] == str(tmp_path / "out.onnx")
    assert_reopens(cli, task, results(task, folder))


@pytest.mark.verify
def test_deeplab_reopens_as_itself(cli):
    export(cli, "segment", "deeplabv3-mobilenet", "--weights", random_deeplab())
    wanted = results("segment", "deeplabv3-mobilenet", weights=random_deeplab(), frames=FRAMES[:1])
    assert_reopens(cli, "segment", wanted, FRAMES[:1])


@pytest.mark.verify
def test_a_graph_for_one_shape_of_frame_refuses_others(cli, tmp_path):
    folder = tiny_architectures.save_tiny("deformable_detr", tmp_path / "model")
    assert "only frames of the shape" in export(cli, "detect", folder)["notes"][0]
    assert_reopens(cli, "detect", results("detect", folder, frames=FRAMES[:1]), FRAMES[:1])
    with pytest.raises(InputError, match=r"takes only .*\n.*--frame"):
        results("detect", "out.onnx", frames=FRAMES[1:2])


@pytest.mark.parametrize(
    "variant",
    ["fp16-sim", *(slow(name, id=name) for name in ("fp32", "int8", "int8-static"))],
)
def test_a_card_and_its_label_file_travel_with_every_variant(cli, tmp_path, variant):
    (tmp_path / "names.txt").write_text('猫\n"red" <b>bus</b>\nback\\slash\n', "utf-8")
    keys = 'labels = "names.txt"\nresize = "crop"\nchannel_order = "bgr"\nmean = 0.4\nstd = 0.3'
    card = write_card(colour_graph(tmp_path / "a.onnx"), "classify", keys)
    footage = write_images(tmp_path / "footage", FRAMES)
    export(cli, "classify", card, "--engine", f"onnxruntime:{variant}", "--calibration", footage)
    onnx.checker.check_model("out.onnx")
    wanted = results("classify", card, "onnxruntime=out.onnx")
    for path in (tmp_path / "names.txt", tmp_path / "a.onnx", card):
        path.unlink()
    assert_reopens(cli, "classify", wanted)
    assert wanted[0].labels == ("猫", '"red" <b>bus</b>', "back\\slash")
    assert str(tmp_path) not in str(read_signature(tmp_path / "out.onnx").metadata)


@pytest.mark.verify
def test_a_factorys_export_needs_no_code(cli, tmp_path):
    card = factory_card(tmp_path)
    cli("card", "trust", card)
    export(cli, "segment", card)
    wanted = results("segment", card)
    (tmp_path / "net.py").unlink()
    assert_reopens(cli, "segment", wanted)


def described(task, model, target, engine="onnxruntime", describe=None, **settings):
    """The metadata of an export, which is made in this process."""
    with engine_of(task, model, engine) as loaded:
        loaded.model.describe = describe or loaded.model.describe
        frames = FRAMES[:1] * 2
        source, _ = loaded.export(frames, **settings)[loaded.model.main_graph]
        copies = {loaded.model.main_graph: Copy(source, target, target)}
        loaded.send(WriteDescribed(frames, settings, copies=copies))
    return read_signature(target).metadata


def test_a_new_card_replaces_the_old_one_and_other_metadata_stays(tmp_path):
    graph, first, second = yolo_graph(tmp_path / "a.onnx"), tmp_path / "b.onnx", tmp_path / "c.onnx"
    described("detect", write_card(graph, "detect", 'labels = ["a", "b"]'), first)
    card = write_card(first, "detect", 'labels = ["c", "d"]\nresize = "pad"')
    assert described("detect", card, second)["names"] == "{0: 'cat', 1: 'dog'}"
    onnx.checker.check_model(second)  # which refuses a repeated key
    assert_same(results("detect", second), results("detect", card))


def test_a_file_in_the_graphs_place_may_have_other_names(tmp_path):
    card, other = colour_card(tmp_path / "a.onnx"), tmp_path / "b.onnx"
    engine = f"onnxruntime={colour_graph(other, (2, 0, 1), output='z')}"
    described("classify", card, tmp_path / "out.onnx", engine)
    assert_same(results("classify", "out.onnx"), results("classify", card, engine))


@pytest.mark.parametrize(
    ("wrong", "reason"),
    [
        ({"channel_order": "bgr"}, "input would differ"),
        ({"activation": "sigmoid"}, "exactly"),
        ({"size": [8, 8]}, "has shape"),
        ({"novelty": 1}, "no key `novelty`"),
    ],
)
def test_a_near_miss_is_not_written(tmp_path, wrong, reason):
    card, target = colour_card(tmp_path / "a.onnx", []), tmp_path / "out.onnx"
    metadata = described("classify", card, target, describe=lambda: Description(wrong))
    assert embedded.CARD_KEY not in metadata and str(tmp_path) not in str(metadata)
    with pytest.raises(InputError, match=f"out.onnx cannot run by itself: .*{reason}"):
        results("classify", target)


def test_what_no_card_describes_is_said_on_export_and_on_reopening(cli, tmp_path):
    footage = write_images(tmp_path / "footage", FRAMES[:1])
    exported = export(cli, "segment", tiny_dinov2())
    assert exported["with_card"] is None and "only by clicks" in exported["notes"][0]
    for command in (("card", "draft"), ("segment", footage, "-o", "masks", "--model")):
        assert "only by clicks" in cli(*command, "out.onnx", expect=2).err
    assert results("tensor", "out.onnx")[0].outputs[0].name == "patches"


def test_a_guess_stays_marked_through_exports(cli, tmp_path):
    first, second = tmp_path / "b.onnx", tmp_path / "c.onnx"
    described("tensor", brightness_graph(tmp_path / "a.onnx"), first)
    (note,) = embedded.notes_of(described("tensor", first, second))
    assert "assumed" in note and "RGB 0..1" in note
    assert note in cli("card", "draft", second).err


def test_the_tensor_task_feeds_another_tasks_export_as_its_card_says(tmp_path):
    keys = 'resize = "letterbox"\nmean = 0.3\nchannel_order = "bgr"'
    graph = colour_segmenter(tmp_path / "a.onnx")
    described("segment", write_card(graph, "segment", keys), tmp_path / "out.onnx")
    assert_same(results("tensor", "out.onnx"), results("tensor", write_card(graph, "tensor", keys)))


def test_other_inputs_are_asked_for_again(cli, tmp_path):
    np.savez(tmp_path / "feed.npz", gain=np.full((1, 3, 1, 1), 2, np.float32))
    card = write_card(gain_graph(tmp_path / "a.onnx"), "tensor", 'feed = "feed.npz"\nmean = 0.5')
    metadata = described("tensor", card, tmp_path / "out.onnx")
    assert "needs `feed` too" in metadata[embedded.NOTES_KEY]
    with pytest.raises(InputError, match="nothing to feed"):
        results("tensor", "out.onnx")
    cli("card", "draft", "out.onnx", "--set", "feed=feed.npz", "-o", "out.toml")
    assert_same(results("tensor", "out.toml"), results("tensor", card))


def test_a_phrase_file_is_not_named(tmp_path):
    metadata = described("detect", three_input_card(tmp_path), tmp_path / "b.onnx", prompt="person")
    assert "phrases" not in tomllib.loads(metadata[embedded.CARD_KEY])
    with pytest.raises(InputError, match="needs phrase embeddings"):
        results("detect", "b.onnx")


def test_keypoint_models(tmp_path):
    extractor = extractor_card(tmp_path, 'resize = "pad"')
    described("match", extractor, tmp_path / "out.onnx")
    assert_same(results("match", "out.onnx"), results("match", extractor))
    graph = matcher_graph(tmp_path / "m.onnx", {"matches0": [[1, 0, -1]]}, 3)
    metadata = described("match", write_card(graph, "match", 'extractor = "e.toml"'), graph)
    assert "needs `extractor` too" in metadata[embedded.NO_CARD_KEY]
