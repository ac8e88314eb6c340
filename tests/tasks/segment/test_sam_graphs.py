"""SAM 2.1's graphs give what transformers gives."""

import numpy as np
import pytest

from tests.support.sam import noise, tiny_sam
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
from workers.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from workers.tasks.segment.sam2.networks import resized
from workers.tasks.segment.sam2.prompts import Prompt
from workers.tasks.segment.sam2.requests import Anchor, FollowStep, MaskObjects, StartFollowing

SIDES = [128, pytest.param(1024, marks=pytest.mark.verify)]


def tensor(image, side):
    import torch

    steps = Preprocessing((side, side), mean=IMAGENET_MEAN, std=IMAGENET_STD)
    return torch.from_numpy(steps.tensor([image]))


def as_published(side, backend):
    """With the whole frame as the window, and all of the memory."""
    spec = ModelSpec("segment", str(tiny_sam(side)), options={"window": 1, "memories": 7})
    return LoadedEngine(spec, EngineSpec(backend))


@pytest.mark.parametrize("side", SIDES)
def test_prompts_give_transformers_masks(side):
    import torch
    import transformers

    image, scale = noise(0, 200, 120), np.array([side / 200, side / 120])
    peer = transformers.Sam2Model.from_pretrained(tiny_sam(side)).eval()
    clicks, box = ((50, 30, True), (150.5, 90, False), (7, 8, True)), (20, 10, 120, 100)
    prompts = [Prompt(clicks[:1]), Prompt(clicks), Prompt(box=box), Prompt(clicks, box)]
    with as_published(side, "onnxruntime") as engine:
        masks = engine.send(MaskObjects(image, prompts)).value
    for prompt, found in zip(prompts, masks, strict=True):
        given = {"multimask_output": prompt == prompts[0]}
        if prompt.points:
            table = np.array([[prompt.points]])
            given["input_points"] = torch.tensor(table[..., :2] * scale).float()
            given["input_labels"] = torch.tensor(table[..., 2]).long()
        if prompt.box:
            given["input_boxes"] = torch.tensor(np.array([[box]]) * np.tile(scale, 2)).float()
        with torch.no_grad():
            wanted = peer(tensor(image, side), **given)
        best = wanted.iou_scores.argmax()
        mask = resized(wanted.pred_masks[0, 0, best].numpy(), (200, 120)) > 0
        assert 0.01 < mask.mean() < 0.99
        assert np.mean(found.mask != mask) < 1e-3
        assert found.confidence == pytest.approx(wanted.iou_scores.max().item(), abs=1e-4)


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("side", SIDES)
def test_following_gives_transformers_logits(side, backwards, monkeypatch):
    """Past the point where the memories, and at the small size the pointers, are full."""
    import torch
    import transformers

    monkeypatch.setattr(torch, "bfloat16", torch.float32)  # transformers rounds its memories
    order = range(19 if side == 128 else 9)[:: -1 if backwards else 1]
    frames = [noise(index, side, side) for index in range(len(order))]
    mask = np.zeros((side, side), bool)
    mask[side // 4 : side // 2, side // 8 : side // 2] = True
    video = torch.cat([tensor(frame, side) for frame in frames])
    session = transformers.Sam2VideoInferenceSession(video, side, side, dtype=torch.float32)
    session.add_mask_inputs(
        session.obj_id_to_idx(1), order[0], torch.tensor(mask)[None, None].float()
    )
    session.obj_with_new_inputs = [1]
    peer = transformers.Sam2VideoModel.from_pretrained(tiny_sam(side)).eval()
    wanted = [peer(session, index, reverse=backwards).pred_masks[0, 0].numpy() for index in order]
    monkeypatch.undo()

    with as_published(side, "onnxruntime") as engine:
        decoded = []

        def recording(graph, inputs):
            outputs = engine.run(graph, inputs)
            decoded.extend([outputs] * (graph.name == "follow"))
            return outputs

        engine.send(StartFollowing(backwards))
        engine.send(Anchor(order[0], frames[order[0]], {1: mask}))
        engine.send(FollowStep(order[0], frames[order[0]], known={1: mask}))
        for index, logits in zip(order[1:], wanted[1:], strict=True):
            found = engine.send(FollowStep(index, frames[index], [1]), recording).value[1]
            ours = decoded[-1]["masks"][0, decoded[-1]["scores"].argmax()]
            np.testing.assert_allclose(ours, logits, atol=2e-4 * np.abs(logits).max())
            assert np.mean(found.mask != (resized(logits, (side, side)) > 0)) < 1e-3
