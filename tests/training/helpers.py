"""What the tests of training share."""

import json
import sys
import textwrap
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil
from PIL import Image

from workers.core.errors import FramescopeError
from workers.media.writer import VideoWriter
from workers.training import runs
from workers.training.machines import Machine
from workers.training.reading.series import Metrics
from workers.training.reading.watcher import Watcher


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.03)
    return value


@contextmanager
def stopping_runs():
    try:
        yield
    finally:
        for run in runs.list_runs():
            with suppress(FramescopeError):
                runs.stop(run)


def snapshot(name):
    run = runs.find_run(name)
    with Machine(run.host) as machine:
        return Watcher(run, machine).catch_up()


def wait_for_end(name):
    return wait_for(lambda: (now := snapshot(name)).standing.state != "running" and now)


def parse(kind, data, piece=1 << 20):
    data = data.encode() if isinstance(data, str) else data
    parser = kind(Metrics())
    for at in range(0, len(data), piece):
        parser.feed(data[at : at + piece])
    parser.catch_up(ended=True)
    return parser.metrics


def points(metrics):
    curves = {name: series.curve() for name, series in metrics.series.items()}
    return {n: list(zip(c.steps.tolist(), c.mean.tolist(), strict=True)) for n, c in curves.items()}


def script(path, source):
    """The command that runs `source`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source))
    return [sys.executable, str(path)]


def program(path, source):
    """An executable Python script."""
    script(path, f"#!{sys.executable}\n{textwrap.dedent(source)}")
    path.chmod(0o755)


def sets(**values):
    return [word for key, value in values.items() for word in ("--set", f"{key}={value}")]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def read_pid(path):
    return int(wait_for(lambda: path.exists() and path.read_text().strip()))


def write_weights(path):
    """A small but whole .safetensors file."""
    from safetensors.numpy import save_file

    save_file({"w": np.zeros(64, np.float32)}, path)
    return path


def write_clip(path, frames, size=(64, 48)):
    """Frame i is a flat grey of level 10 * i."""
    with VideoWriter(path, 10) as video:
        for index in range(frames):
            video.write(np.full((size[1], size[0], 3), 10 * index % 256, np.uint8))


def iground_row(name, **changes):
    """Nine frames at 10 a second, so every second frame is annotated. The dog leaves at entry 2."""
    person = [[4 + 4 * k, 8, 20 + 4 * k, 40] for k in range(5)]
    dog = [40, 20, 60, 44]
    return {
        "video_id": name,
        "clip_id": 0,
        "video_fname": f"{name}.mp4",
        "fps": 10,
        "width": 64,
        "height": 48,
        "clip_start_frame": 100,
        "clip_end_frame": 109,
        "caption": "a person walks a dog",
        "phrases": ["A person", "a dog"],
        "bboxes": [[box] if k == 2 else [box, dog] for k, box in enumerate(person)],
        "labels": [["a Person"] if k == 2 else ["a person", "A DOG"] for k in range(5)],
    } | changes


def write_iground(folder, rows=None):
    """Clips `a` and `b`; the person in `a` has mask images. Returns the preparation's settings."""
    for name in "ab":
        write_clip(folder / "clips" / f"{name}.mp4", 9)
    masks = folder / "masks" / "a_0" / "0"
    masks.mkdir(parents=True)
    for frame in range(9):
        mask = np.zeros((48, 64), np.uint8)
        mask[10:30, 10 + frame : 20 + frame] = 255
        Image.fromarray(mask).save(masks / f"{frame:05d}.png")
    rows = rows or [iground_row("a"), iground_row("b")]
    lines = [row if isinstance(row, str) else json.dumps(row) for row in rows]
    (folder / "iground.jsonl").write_text("\n".join(lines) + "\n")
    return {
        "iground_jsonl": folder / "iground.jsonl",
        "clips_dir": folder / "clips",
        "mask_root_dir": folder / "masks",
        "dataset_base_path": folder,
    }
