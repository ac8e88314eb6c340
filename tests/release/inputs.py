"""Tiny models and footage. The bytes of the models depend on no library's version."""

import json
from pathlib import Path

import numpy as np
from onnx import helper

from tests.support.card_graphs import constant_graph, save_graph, write_card, yolo_graph
from tests.support.comparing import colour_card, colour_folder, colour_frames
from tests.support.matchers import panning_frames
from tests.support.media import write_images, write_video


def write_cards():
    """Into the current folder, as are the rest."""
    colour_card(Path("segment"))
    write_card(yolo_graph(Path("detect/model.onnx")), "detect", 'style = "yolo"')
    nodes = [helper.make_node("ReduceMean", ["x"], ["y"], axes=[2, 3], keepdims=0)]
    embedder = save_graph(Path("embed/model.onnx"), nodes, {"x": [1, 3, 32, 32]}, {"y": [1, 3]})
    write_card(embedder, "embed")
    points = {"kpts": [[[0, 0], [31, 15]]], "scores": [[0.5, 0.75]], "desc": np.eye(2, 8)[None]}
    write_card(constant_graph(Path("match/model.onnx"), {"x": [1, 1, 64, 64]}, points), "match")


def write_footage():
    colour_folder(Path("footage/colours"), 12, dark=[5])
    write_video(Path("footage/clip.mp4"), colour_frames(10))
    write_images(Path("pan"), panning_frames(2))
    row = {"video_id": "a", "clip_id": 0, "video_fname": "clip.mp4", "caption": "a dog"}
    row |= {"fps": 10, "width": 64, "height": 48, "clip_start_frame": 0, "clip_end_frame": 10}
    row |= {"phrases": ["a dog"], "bboxes": [[[4, 8, 20, 40]]] * 5, "labels": [["a dog"]] * 5}
    Path("iground.jsonl").write_text(json.dumps(row))
    Path("mixed").mkdir()
    Path("mixed/broken.mp4").write_text("not a video")
    Path("shift.txt").write_text("1 0 -30\n0 1 0\n0 0 1\n")


def write_stand_in_weights():
    """A fingerprint hashes the files without loading them, so any fixed bytes will do."""
    processor = {"size": {"shortest_edge": 96, "longest_edge": 160}}
    for family in ("siglip", "detr", "grounding-dino", "dinov2", "lightglue"):
        folder = Path(family)
        folder.mkdir()
        config = {"model_type": family, "id2label": {"0": "cat", "1": "dog"}}
        settings = processor if family in ("detr", "grounding-dino") else {"resample": 3}
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "preprocessor_config.json").write_text(json.dumps(settings))
        (folder / "model.safetensors").write_text(family)
        (folder / "vocab.txt").write_bytes(b"[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n.\n")
    Path("authors").mkdir()
    for name in ("depth-save", "disk_lightglue", "aliked-n16", "aliked_lightglue", "deeplab"):
        Path(f"authors/{name}.pth").write_text(name)
