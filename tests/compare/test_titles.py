import pytest

from workers.compare.plan import Contender, labels_of
from workers.core.specs import EngineSpec, ModelSpec


@pytest.mark.parametrize(
    ("models", "titles"),
    [
        (["/runs/a/x.onnx", "/runs/b/y.onnx"], ["x.onnx", "y.onnx"]),
        (["/r/a/checkpoint-9", "/r/b/checkpoint-9"], ["a/checkpoint-9", "b/checkpoint-9"]),
        (["/r/a/w/best.onnx", "/r/b/w/best.onnx"], ["a/w/best.onnx", "b/w/best.onnx"]),
        (["/a/yolo/model.toml", "/b/yolo/model.toml"], ["a/yolo", "b/yolo"]),
        (["detr", "/mine/detr", "facebook/detr"], ["detr", "mine/detr", "facebook/detr"]),
        (["/x.onnx", "/a/x.onnx", "/a/y.onnx"], ["/x.onnx", "a/x.onnx", "y.onnx"]),
    ],
)
def test_namesakes_are_told_apart_by_their_folders(models, titles):
    contenders = [Contender(ModelSpec("detect", name), EngineSpec("torch")) for name in models]
    assert labels_of(contenders) == tuple(f"{title} on torch:fp32" for title in titles)


def test_one_model_is_not_named_and_equal_sides_are_numbered():
    side = Contender(ModelSpec("detect", "/a/x.onnx"), EngineSpec("torch"))
    assert labels_of([side, side]) == ("torch:fp32 #1", "torch:fp32 #2")
