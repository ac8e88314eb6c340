"""A tiny random model of each of transformers' detectors and semantic segmenters."""

import copy

from tests.support.tiny_detectors import _layers, _liven

LABELS = ("cat", "dog", "red <b>bus</b>")
SQUARE = {"size": {"height": 96, "width": 96}}
OBLONG = {"size": {"height": 96, "width": 128}}
BY_SHAPE = {"size": {"shortest_edge": 96, "longest_edge": 160}}
CROPPED = {"size": {"shortest_edge": 72}, "crop_size": {"height": 64, "width": 64}}

_WIDTHS = [8, 16, 16, 32]
_VIT = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 96}
_QUERIES = {"d_model": 32, "num_queries": 12, **_layers()}


def _backbone(kind, stages, **settings):
    return {"backbone_config": {"model_type": kind, "out_indices": stages, **settings}}


def _resnet(stages, kind="resnet"):
    return _backbone(kind, stages, embedding_size=8, hidden_sizes=_WIDTHS, depths=[1] * 4)


def _hgnet(stages):
    return _backbone(
        "hgnet_v2",
        stages,
        hidden_sizes=_WIDTHS,
        stem_channels=[3, 8, 8],
        stage_in_channels=[8, *_WIDTHS[:3]],
        stage_mid_channels=[8] * 4,
        stage_out_channels=_WIDTHS,
        stage_num_blocks=[1] * 4,
        stage_numb_of_layers=[1] * 4,
    )


_HYBRID = _QUERIES | {"encoder_hidden_dim": 32, "encoder_layers": 1}
_HYBRID |= {"encoder_in_channels": _WIDTHS[1:], "decoder_in_channels": [32] * 3}
_RT_DETR = _HYBRID | _resnet([2, 3, 4], "rt_detr_resnet")
_D_FINE = _HYBRID | _hgnet([2, 3, 4])
_LIGHT = {"d_model": 32, "num_queries": 12, "decoder_layers": 2, "decoder_ffn_dim": 32}
_LIGHT |= {"group_detr": 1, "decoder_self_attention_heads": 2, "decoder_cross_attention_heads": 2}
_ORDER = {"hidden_size": 32, "num_hidden_layers": 1, "intermediate_size": 32}
_ORDER |= {"num_attention_heads": 2, "coordinate_size": 8, "shape_size": 8}
_BEIT = _VIT | {"intermediate_size": 32, "out_indices": [1, 2, 3, 4], "add_fpn": True}
_NECK = {"neck_hidden_sizes": _WIDTHS, "fusion_hidden_size": 16}

# model_type: its settings, its image processor, and the processor's settings
DETECTORS = {
    "rt_detr": (_RT_DETR, "RTDetr", OBLONG),
    "yolos": (_VIT | {"image_size": [64, 96], "num_detection_tokens": 12}, "Yolos", BY_SHAPE),
    "conditional_detr": (_QUERIES | _resnet([4]), "ConditionalDetr", BY_SHAPE),
    "d_fine": (_D_FINE, "RTDetr", SQUARE),
    "dab-detr": (
        {"hidden_size": 32, "num_queries": 40, **_layers(), **_resnet([4])},
        "ConditionalDetr",
        BY_SHAPE,
    ),
    "deformable_detr": (_QUERIES | _resnet([2, 3, 4]), "DeformableDetr", BY_SHAPE),
    "deimv2": (_D_FINE, "RTDetr", SQUARE),
    "lw_detr": (
        _LIGHT
        | {"projector_scale_factors": [1.0]}
        | _backbone("lw_detr_vit", [2, 4], **_VIT, num_windows=4, window_block_indices=[0]),
        "DeformableDetr",
        SQUARE,
    ),
    "pp_doclayout_v2": (
        _D_FINE
        | {"reading_order_config": _ORDER, "class_thresholds": [0.5] * 3, "class_order": [0, 1, 2]},
        "PPDocLayoutV2",
        SQUARE,
    ),
    "pp_doclayout_v3": (
        _HYBRID | _hgnet([1, 2, 3, 4]) | {"x4_feat_dim": _WIDTHS[0]},
        "PPDocLayoutV3",
        SQUARE,
    ),
    "pp_doclayout_v4": (  # a query for each proposal, since random ones nearly tie
        _D_FINE | {"hidden_size": 32, "num_queries": 84},
        "PPDocLayoutV4",
        {"size": {"height": 64, "width": 64}},
    ),
    "rf_detr": (
        _LIGHT | _backbone("rf_detr_dinov2", [2, 4], **_VIT, patch_size=16, num_windows=2),
        "RfDetr",
        SQUARE,
    ),
    "rt_detr_v2": (_RT_DETR, "RTDetr", SQUARE),
    "table-transformer": (_QUERIES | _resnet([4]), "Detr", BY_SHAPE),
}
SEGMENTERS = {
    "segformer": (
        {"hidden_sizes": _WIDTHS, "depths": [1] * 4, "num_attention_heads": [1] * 4},
        "Segformer",
        OBLONG,
    ),
    "beit": (_BEIT, "Beit", SQUARE),
    "data2vec-vision": (_VIT | {"out_indices": [0, 1, 2, 3]}, "Beit", SQUARE),
    "dpt": (_VIT | _NECK | {"backbone_out_indices": [0, 1, 2, 3]}, "DPT", SQUARE),
    "mobilenet_v2": ({"depth_multiplier": 0.25, "output_stride": 8}, "MobileNetV2", CROPPED),
    "mobilevit": (
        {"hidden_sizes": [16] * 3, "neck_hidden_sizes": [8] * 7, "output_stride": 16},
        "MobileViT",
        CROPPED,
    ),
    "mobilevitv2": ({"width_multiplier": 0.25, "output_stride": 16}, "MobileViT", CROPPED),
    "sapiens2": (
        _VIT
        | {"intermediate_size": 32, "num_key_value_attention_heads": 2}
        | {
            "head_config": {
                "upsample_out_channels": [8],
                "upsample_kernel_sizes": [4],
                "conv_out_channels": [8],
                "conv_kernel_sizes": [1],
            }
        },
        "Sapiens2",
        OBLONG,
    ),
    "tipsv2_dpt": (
        _NECK
        | _backbone(
            "tipsv2_vision_model", [1, 2, 3, 4], **_VIT, patch_size=16, reshape_hidden_states=False
        ),
        "Tipsv2Dpt",
        SQUARE,
    ),
    "upernet": (_resnet([1, 2, 3, 4]) | {"hidden_size": 16}, "Segformer", SQUARE),
}


def save_tiny(kind, folder):
    import torch
    import transformers

    settings, processor, processing = (DETECTORS | SEGMENTERS)[kind]
    task = "ObjectDetection" if kind in DETECTORS else "SemanticSegmentation"
    torch.manual_seed(0)
    labels = dict(enumerate(LABELS))
    config = transformers.AutoConfig.for_model(kind, id2label=labels, **copy.deepcopy(settings))
    network = getattr(transformers, f"AutoModelFor{task}").from_config(config)
    _liven(network, 0)
    if kind == "upernet":  # or one class wins everywhere
        logits = network.eval()(torch.randn(1, 3, 96, 96) / 2).logits
        network.decode_head.classifier.bias.data -= logits.mean(dim=(0, 2, 3)).data
    network.save_pretrained(folder)
    getattr(transformers, f"{processor}ImageProcessor")(**processing).save_pretrained(folder)
    return folder
