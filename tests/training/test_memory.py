"""The estimate of memory, against what autograd really keeps."""

from argparse import Namespace
from dataclasses import replace

import pytest
import torch
from diffusers import WanTransformer3DModel

from workers.core.errors import UsageError
from workers.training.instancev.adapter import Instances, InstanceV
from workers.training.instancev.memory import Load, check_fit

WAN = Load(1_420_000_000, 30, 1536, 8960, 81, 480 * 832, mixed=False, checkpointing=False)


def kept_bytes(layers, mixed):
    """What one forward pass leaves for the backward pass, and the estimate of it."""
    backbone = WanTransformer3DModel(
        num_attention_heads=2, attention_head_dim=24, in_channels=2, out_channels=2, text_dim=8,
        freq_dim=8, ffn_dim=280, num_layers=layers,
    ).to(torch.bfloat16 if mixed else torch.float32)  # fmt: skip
    model, kept = InstanceV(backbone), {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    instances = Instances(torch.ones(1, 2, 8), torch.ones(1, 3 * 16 * 16, 2, dtype=torch.bool))
    with (
        torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
        torch.autocast("cpu", torch.bfloat16, mixed),
    ):
        model(torch.ones(1, 2, 3, 32, 32), torch.ones(1), torch.ones(1, 2, 8), instances)
    sizes = {"num_frames": 9, "height": 256, "width": 256, "batch_size": 1}
    load = Load.of(backbone, Namespace(**sizes, use_gradient_checkpointing=False), mixed=mixed)
    return sum(storage.nbytes() for storage in kept.values()), load.activations


@pytest.mark.parametrize("mixed", [False, True])
def test_the_estimate_for_a_block_is_close_below_what_it_keeps(mixed):
    (kept, told), (kept_more, told_more) = kept_bytes(2, mixed), kept_bytes(3, mixed)
    assert 0.75 < (told_more - told) / (kept_more - kept) <= 1


@pytest.mark.parametrize(
    ("gigabytes", "remedy"),
    [
        (80, "With use_gradient_checkpointing=true it"),
        (16, "With use_gradient_checkpointing=true and mixed_precision=bf16 it"),
        (10, "mixed_precision=bf16 and num_frames="),
        (4, "larger GPU"),
    ],
)
def test_a_refusal_names_the_least_change_that_fits(gigabytes, remedy):
    with pytest.raises(UsageError, match=r"needs at least 1[3-5]\d\.\d GB") as refusal:
        check_fit(WAN, gigabytes * 1e9, "cuda:0")
    assert remedy in refusal.value.remedy
    check_fit(replace(WAN, mixed=True, checkpointing=True), 24e9, "cuda:0")
