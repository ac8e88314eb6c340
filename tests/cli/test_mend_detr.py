"""The worked example of the manual."""

import json

import pytest


@pytest.mark.verify
def test_mending_int8_detr(cli, data):
    engines = ("--engine", "torch", "--engine", "onnxruntime:int8-static")
    wish = ("--target", 0.96, "--name", "mended", "--json")
    mended = cli("mend", "detect", data / "coco", *engines, *wish, expect=None).json
    print(json.dumps({key: value for key, value in mended.items() if key != "keep_fp32"}, indent=1))
    assert mended["met"] and mended["apart"], mended["limit"]
    assert mended["after"]["agreement"] >= 0.96
    mixed = ", mixed with fp32" if mended["keep_fp32"] else ""  # on some CPUs, no node is needed
    assert mended["after"]["actual"] == f"onnxruntime int8 (static{mixed}) on CPU"
