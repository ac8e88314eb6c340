"""A tiny random SAM 2.1 in its publisher's format."""

import numpy as np

from tests.support.matchers import made_once


def tiny_sam(side=128):
    """Its masks are arbitrary. On `noise` they are not empty; on a plain frame they may be."""

    def make(folder):
        import torch
        import transformers

        torch.manual_seed(0)
        model = transformers.Sam2VideoModel(_config(transformers, side))
        with torch.no_grad():
            for name, weight in model.named_parameters():
                if weight.ndim > 1 and name.endswith("weight") and "embed." not in name:
                    weight.normal_(std=weight[0].numel() ** -0.5)  # signals keep their size
                elif "norm" not in name:  # else what starts at zero would go untested
                    weight.normal_(std=0.1 if name.endswith("bias") else 0.5)
            model.mask_decoder.pred_obj_score_head.proj_out.bias.fill_(10)
            model.mask_decoder.iou_prediction_head.proj_out.bias.add_(3)
        model.save_pretrained(folder)

    return made_once(f"tiny-sam-{side}-1", make)


def noise(seed, width, height):
    blocks = np.random.default_rng(seed).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    return blocks.repeat(8, axis=0).repeat(8, axis=1)


def _config(transformers, side):
    width, grid = 128, side // 16
    backbone = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": 8,
        "embed_dim_per_stage": [8, 16, 32, 64],
        "blocks_per_stage": [1, 1, 2, 1],
        "num_attention_heads_per_stage": [1, 1, 2, 2],
        "global_attention_blocks": [3],
        "window_size_per_stage": [8, 4, 6, 3],
        "image_size": [side, side],
    }
    return transformers.Sam2VideoConfig(
        image_size=side,
        vision_config={
            "model_type": "sam2_vision_model",
            "backbone_config": backbone,
            "backbone_channel_list": [64, 32, 16, 8],
            "backbone_feature_sizes": [[grid * n] * 2 for n in (4, 2, 1)],
            "fpn_hidden_size": width,
        },
        prompt_encoder_config={"hidden_size": width, "image_size": side},
        mask_decoder_config={"hidden_size": width, "mlp_dim": 32, "iou_head_hidden_dim": 32},
        memory_attention_hidden_size=width,
        memory_attention_num_layers=2,
        memory_attention_feed_forward_hidden_size=32,
        memory_attention_rope_feat_sizes=[grid, grid],
        memory_encoder_hidden_size=width,
        mask_downsampler_embed_dim=width,
        memory_fuser_embed_dim=width,
        memory_fuser_intermediate_dim=32,
        memory_fuser_num_layers=1,
    )
