"""What TensorRT offers, and which shape profile serves which input."""

from __future__ import annotations

import platform
import re
from pathlib import Path
from typing import ClassVar

from workers.backends.base import AS_IS, Backend, BuildRequest, Probe, Session, Shapes
from workers.backends.build_cache import load_or_build
from workers.backends.checks import device_index, failing_as, is_ready_file
from workers.backends.shaped import BATCH_AXIS, OnDemandSession
from workers.backends.tensorrt.build import BuildSettings, Profile, build_engine
from workers.backends.tensorrt.library import Library
from workers.backends.tensorrt.runner import EngineRunner
from workers.core.errors import UsageError

_INSTALL = "Install tensorrt (10 or 11) and cuda-bindings with pip."
_VARIANTS = {"fp32": AS_IS, "fp16": "fp16", "int8": "int8-static", "int8-static": "int8-static"}


class TensorRtBackend(Backend):
    name = "tensorrt"
    ready_suffixes = (".engine", ".plan", ".trt")
    option_help: ClassVar[dict[str, str]] = {
        "workspace_mb": "most scratch memory for a layer",
        "optimisation_level": "0 to 5: longer builds for faster engines",
        "tf32": "on or off (default): let fp32 layers round to TF32",
        "profile": "AXIS:LEAST:USUAL:MOST for dynamic axes, separated by commas",
    }

    def probe(self) -> Probe:
        try:
            library = Library()
        except Exception as error:
            return Probe(False, f"TensorRT does not load ({error}). {_INSTALL}")
        version = library.trt.__version__
        if version.partition(".")[0] not in ("10", "11"):
            return Probe(False, f"TensorRT {version} is not supported. {_INSTALL}", version)
        try:
            count = library.cuda.call("cudaGetDeviceCount")
            devices = {f"cuda:{index}": library.cuda.describe(index) for index in range(count)}
            library.trt.Builder(library.logger)  # importing succeeds with no GPU; this does not
        except Exception as error:
            reason = f"TensorRT finds no usable GPU ({error}). Install NVIDIA's driver."
            return Probe(False, reason, version)
        return Probe(True, "", version, devices, {device: dict(_VARIANTS) for device in devices})

    def open(self, request: BuildRequest) -> Session:
        with failing_as("TensorRT does not load", _INSTALL):
            library = Library()
        if is_ready_file(request, self.ready_suffixes):
            return EngineRunner(library, device_index(request), Path(str(request.path)))
        return ProfiledSession(library, request)


class ProfiledSession(OnDemandSession):
    """One engine serves every shape within the axes' ranges. Others get an engine of their own."""

    def __init__(self, library: Library, request: BuildRequest) -> None:
        self._library = library
        self._settings = BuildSettings.of(request)
        self._ranges = dict(request.axes)
        if request.batch_size:
            self._ranges[BATCH_AXIS] = (1, request.batch_size, request.batch_size)
        self._ranges.update(_asked_ranges(request))
        super().__init__(request, self._open_engine)
        if self._settings.tf32 and request.precision == "fp32":
            self.precision = "tf32"

    def _plan(self, shapes: Shapes) -> Profile:
        profile = {}
        for spec in self._request.inputs:
            ranges = [self._range(*axis) for axis in zip(spec.shape, shapes[spec.name])]
            profile[spec.name] = list(zip(*ranges))
        return profile

    def _range(self, axis: int | str, size: int) -> tuple[int, int, int]:
        if isinstance(axis, int):
            return size, size, size
        known = self._ranges.get(axis)
        if known is not None and known[0] <= size <= known[2]:
            return known
        if size <= 1:
            return size, 1, 1
        most = 1 << (size - 1).bit_length()  # sizes up to the same power of two share an engine
        return most // 2, most, most

    def _open_engine(self, profile: Profile) -> Session:
        library, request, device = self._library, self._request, device_index(self._request)

        def build(target: Path) -> None:
            with failing_as(f"TensorRT cannot build an engine from {request.path}"):
                library.start_on(device)
                build_engine(library, str(request.path), profile, self._settings, target)

        system = [platform.system(), platform.machine(), library.cuda.describe(device)]
        runner, notes = load_or_build(
            request,
            ".engine",
            [library.trt.__version__, system, profile],
            build,
            lambda path: EngineRunner(library, device, path),
        )
        runner.notes = notes
        return runner


def _asked_ranges(request: BuildRequest) -> dict[str, tuple[int, int, int]]:
    ranges = {}
    for item in filter(None, request.options.get("profile", "").split(",")):
        found = re.fullmatch(r"(.+):(\d{1,9}):(\d{1,9}):(\d{1,9})", item.strip())
        if found is None or not int(found[2]) <= int(found[3]) <= int(found[4]):
            raise UsageError(
                f"Cannot read the profile {item!r}.",
                "Write AXIS:LEAST:USUAL:MOST in rising order, such as keypoints:1:1024:4096.",
            )
        ranges[found[1]] = (int(found[2]), int(found[3]), int(found[4]))
    return ranges
