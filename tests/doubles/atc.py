"""Huawei's `atc`, after its source and reference.

`ATC_DOUBLE=fail` or `=hang` makes it misbehave.
"""

import argparse
import os
import re
import sys
import time
from pathlib import Path

import onnx

from tests.doubles.ledger import inputs_of, pack, round_weights, sizes_of

CHIP = "Ascend910B3"
HAVE_HF32 = (CHIP, "Ascend910_9391")  # their convolutions use it, unless they are told not to
LACK_FP32 = ("Ascend310P3", "Ascend910B")  # in their convolutions and matrix products


def offline_model(model, sizes, precision="origin", hf32=False, **more):
    """The bytes of an `.om` file."""
    if precision != "origin" or hf32:
        round_weights(model, "fp16")
    return pack({"chip": CHIP, "sizes": sizes, "precision": precision, **more}, model)


def has_fp32_weights(model):
    weights = model.graph.initializer
    return any(t.data_type == onnx.TensorProto.FLOAT and len(t.dims) > 1 for t in weights)


def refuse(code, text):
    print(f"ATC start working now, please wait for a moment.\nATC run failed\n{code}: {text}")
    sys.exit(255)


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for required in ("model", "framework", "output", "soc_version"):
        parser.add_argument(f"--{required}", required=True)
    parser.add_argument("--input_shape", default="")
    modes = ("fp16", "origin", "mixed_float16", "cube_fp16in_fp32out")
    parser.add_argument("--precision_mode_v2", choices=modes, default="fp16")
    parser.add_argument("--allow_hf32", choices=("true", "false"))
    parser.add_argument("--op_select_implmode", choices=("high_precision", "high_performance"))
    flags = parser.parse_args()
    Path("fusion_result.json").touch()
    if os.environ.get("ATC_DOUBLE") == "hang":
        time.sleep(600)
    if os.environ.get("ATC_DOUBLE") == "fail" or flags.framework != "5":
        refuse("E19010", "No parser is registered for the operator.")
    if not re.fullmatch(r"[\w/.-]+", os.path.realpath(flags.model) + flags.output):
        refuse("E10001", "The path has a character that is not allowed.")
    try:
        model = onnx.load(flags.model)
    except Exception:
        refuse("E19005", "Failed to parse the file.")
    if not all(11 <= o.version <= 18 for o in model.opset_import if not o.domain):
        refuse("E16005", "The opset is not supported.")
    sizes = {value.name: sizes_of(value) for value in inputs_of(model)}
    for name, _, shape in (item.rpartition(":") for item in flags.input_shape.split(";")):
        if name not in sizes:
            refuse("E10016", f"Opname [{name}] specified in [--input_shape] is not found.")
        sizes[name] = [int(size) for size in shape.split(",")]
    if any(-1 in shape for shape in sizes.values()):
        refuse("E10001", "A dynamic dimension needs --input_shape.")
    chip, precision = flags.soc_version, flags.precision_mode_v2
    if flags.allow_hf32 and chip not in HAVE_HF32:
        refuse("E10001", "This chip does not support --allow_hf32.")
    if chip in LACK_FP32 and precision == "origin" and has_fp32_weights(model):
        refuse("EZ3002", "The operator does not support the data type DT_FLOAT.")
    hf32 = chip in HAVE_HF32 and flags.allow_hf32 != "false"
    data = offline_model(model, sizes, precision, hf32, chip=chip)
    Path(f"{flags.output}_linux_x86_64.om").write_bytes(data)


if __name__ == "__main__":
    main()
