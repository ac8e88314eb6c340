"""Converts ONNX to an `.om` file with Huawei's `atc`."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from workers.backends.base import Shapes
from workers.core.errors import EngineError, EngineUnavailableError
from workers.core.progress import Progress, check_cancelled, report

_ONNX_FRAMEWORK = 5


def convert(onnx: Path, shapes: Shapes, settings: Mapping[str, str], target: Path) -> None:
    program = shutil.which("atc")
    if program is None:
        raise EngineUnavailableError(
            "Converting ONNX for Ascend needs atc, which is not on PATH.",
            "Install the CANN toolkit and source its set_env.sh, or use a ready .om file.",
        )
    # atc takes only plain paths, and litters the folder that it runs in.
    with tempfile.TemporaryDirectory(prefix="framescope-atc-") as name:
        folder = Path(name)
        source = onnx.resolve()
        if not re.fullmatch(r"[\w/.-]+", str(source), re.ASCII):
            source = shutil.copyfile(onnx, folder / "source.onnx")
        sizes = ";".join(f"{k}:{','.join(map(str, shape))}" for k, shape in shapes.items() if shape)
        flags = {
            "model": source,
            "framework": _ONNX_FRAMEWORK,
            "output": folder / "model",
            "input_shape": sizes,
            **settings,
        }
        with (folder / "log").open("w+b") as log:
            status = _run([program, *(f"--{k}={v}" for k, v in flags.items())], folder, log)
            log.seek(0)
            said = log.read().decode(errors="replace")
        made = list(folder.glob("model*.om"))  # it may add the platform's name
        if status or len(made) != 1:
            first_error = re.search(r"\bE[A-Z\d]\d{4}\b.*", said, re.DOTALL)
            cause = " ".join((first_error[0][:600] if first_error else said[-600:]).split())
            raise EngineError(
                f"atc cannot convert {onnx} (exit status {status}). {cause}",
                "It takes ONNX opsets 11 to 18, and only the operators that CANN lists.",
            )
        shutil.move(str(made[0]), target)


def _run(command: list[str], folder: Path, log: IO[bytes]) -> int:
    # It stays in our process group, so that whoever ends this process by force ends it too.
    process = subprocess.Popen(
        command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT
    )
    try:
        while True:
            report(Progress("Converting with atc"))
            check_cancelled()
            with suppress(subprocess.TimeoutExpired):
                return process.wait(0.5)
    finally:
        if process.poll() is None:
            _end_tree(process.pid)
            process.wait()


def _end_tree(pid: int) -> None:
    """`atc` is a script that starts the compiler, which starts workers. CANN runs on Linux."""
    with suppress(OSError):
        os.kill(pid, signal.SIGSTOP)  # so that it starts no more
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                _end_tree(int(child))
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)
