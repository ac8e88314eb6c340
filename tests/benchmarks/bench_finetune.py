"""A whole fine-tuning run, from cold caches, against one eager pass over its photographs."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.harness import Figure
from tests.support import REPOSITORY, SHARED
from tests.support.finetuning import write_regrouped

QUICK = os.environ.get("BENCH_QUICK") == "1"
PHOTOGRAPHS = SHARED / "data" / "coco" / "images"


def _eager_seconds(model, halves):
    """For each half. The model is loaded, and warm, before the clock starts."""
    import torch
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    from workers.models.catalog import model_spec, resolve_model

    folder = resolve_model(model_spec("detect", model)).folder()
    processor = AutoImageProcessor.from_pretrained(folder)
    network = AutoModelForObjectDetection.from_pretrained(folder).eval()

    def seconds(images):
        start = time.perf_counter()
        for image in images:
            picture = Image.open(PHOTOGRAPHS / image["file_name"]).convert("RGB")
            with torch.inference_mode():
                network(**processor(picture, return_tensors="pt"))
        return time.perf_counter() - start

    listed = [json.loads(half.read_text())["images"] for half in halves]
    seconds(listed[0][:1])
    return [seconds(images) for images in listed]


def _run(home, **values):
    """The run's seconds and its metrics, with nothing cached but the model's download."""
    settings = [word for key, value in values.items() for word in ("--set", f"{key}={value}")]
    command = [sys.executable, REPOSITORY / "main.py", "train", "start", "finetune-detector"]
    cold = {"FRAMESCOPE_HOME": str(home), "FRAMESCOPE_GRAPH_CACHE": str(home / "graphs")}
    start = time.perf_counter()
    done = subprocess.run(
        [*command, *settings, "--json"], env=os.environ | cold, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - start, json.loads(done.stdout)["metrics"]


def run():
    from tests.support.tiny_detectors import tiny_detr

    model = str(tiny_detr()) if QUICK else "detr-resnet-50"
    with tempfile.TemporaryDirectory() as scratch:
        train, others = write_regrouped(PHOTOGRAPHS.parent, Path(scratch))
        half, rest = _eager_seconds(model, (train, others))
        given = {"model": model, "data": train, "images": PHOTOGRAPHS}
        seconds, metrics = _run(Path(scratch, "both"), **given, validation=others)
        yield Figure(
            "fine-tune on 40 photographs, score 40 / eager pass over 80",
            seconds / (half + rest),
            at_most=2,
            detail=f"{seconds:.0f} s against {half + rest:.0f} s",
        )
        yield Figure("its AP50 on the other 40", metrics["val_mAP50"], "", at_least=0.55)
        seconds, _ = _run(Path(scratch, "half"), **given)
        yield Figure(
            "fine-tune with no validation file / eager pass over its 40",
            seconds / half,
            at_most=2,
            detail=f"{seconds:.0f} s against {half:.0f} s",
        )
