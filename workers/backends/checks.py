"""Checks that backends share: on options, on inputs, and on calls into a runtime."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from workers.backends.base import Arrays, BuildRequest, TensorSpec
from workers.core.errors import EngineError, FramescopeError, UsageError

if TYPE_CHECKING:
    from numpy.typing import NDArray

AS_BUILT = "as built"  # the precision of a ready file, which no runtime reports
_SWITCH = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}


def number_option(request: BuildRequest, key: str, most: int = 1 << 20) -> int | None:
    text = request.options.get(key)
    if text is None:
        return None
    if not (text.isdecimal() and len(text) < 20 and int(text) <= most):
        raise UsageError(f"The option {key} takes a whole number up to {most}, not {text!r}.")
    return int(text)


def switch_option(request: BuildRequest, key: str, default: bool = False) -> bool:
    text = request.options.get(key)
    if text is not None and text.lower() not in _SWITCH:
        raise UsageError(f"The option {key} is on or off, not {text!r}.")
    return default if text is None else _SWITCH[text.lower()]


def choice_option(request: BuildRequest, key: str, choices: Sequence[str]) -> str | None:
    text = request.options.get(key)
    if text is not None and text not in choices:
        raise UsageError(f"The option {key} is one of {', '.join(choices)}, not {text!r}.")
    return text


def thread_count(request: BuildRequest) -> int:
    """0 leaves it to the runtime."""
    return number_option(request, "threads", most=4096) or request.threads or 0


def device_index(request: BuildRequest) -> int:
    return int(request.device.partition(":")[2] or 0)


def is_ready_file(request: BuildRequest, suffixes: tuple[str, ...]) -> bool:
    return str(request.path).lower().endswith(suffixes)


def spec_fits(spec: TensorSpec, shape: tuple[int, ...]) -> bool:
    wanted, given = spec.shape or (1,), shape or (1,)  # some runtimes give a scalar one axis
    return len(wanted) == len(given) and all(
        isinstance(want, str) or want == size for want, size in zip(wanted, given)
    )


def checked_inputs(specs: Sequence[TensorSpec], inputs: Arrays, *, cast: bool = False) -> Arrays:
    """The arrays that `specs` name, contiguous. Runtimes read raw memory, so nothing is let by.

    With `cast`, a float may change its width, and so may an integer: only the runtime knows what
    a built file takes.
    """
    arrays = {}
    for spec in specs:
        if spec.name not in inputs:
            raise EngineError(
                f"The graph needs the input {spec.name!r}, but was given {', '.join(inputs)}."
            )
        array = inputs[spec.name]
        typed = np.can_cast(array.dtype, spec.dtype, "same_kind" if cast else "no")
        if not (typed and spec_fits(spec, array.shape)):
            raise EngineError(
                f"The input {spec.name!r} must be {spec.dtype} {list(spec.shape)}, "
                f"but is {array.dtype} {list(array.shape)}."
            )
        arrays[spec.name] = np.require(array, spec.dtype, "C")
    return arrays


def signature(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec] = ()) -> str:
    takes, gives = (
        ", ".join(f"{spec.name!r} {spec.dtype} {list(spec.shape)}" for spec in specs)
        for specs in (inputs, outputs)
    )
    return f"It takes {takes}, and gives {gives}." if gives else f"It takes {takes}."


def paired_inputs(specs: Sequence[TensorSpec], inputs: Arrays, remedy: str) -> Arrays:
    """As `checked_inputs`, for a built file, whose names and ranks its card could only guess.

    Inputs pair by name, then by shape, then by position.
    """
    paired = {spec.name: inputs[spec.name] for spec in specs if spec.name in inputs}
    spare = [name for name in inputs if name not in paired]
    for suits in (_resembles, lambda *_: True) if len(specs) == len(inputs) else ():
        for spec in (spec for spec in specs if spec.name not in paired):
            for name in [name for name in spare if suits(spec, inputs[name])][:1]:
                paired[spec.name] = inputs[name]
                spare.remove(name)
    shaped = {s.name: _with_unit_axes(s, paired[s.name]) for s in specs if s.name in paired}
    try:
        return checked_inputs(
            specs, {**{name: inputs[name] for name in spare}, **shaped}, cast=True
        )
    except EngineError as error:
        raise EngineError(error.message, remedy) from None


def _resembles(spec: TensorSpec, array: NDArray[Any]) -> bool:
    alike = (array.dtype.kind == "f") == spec.dtype.startswith("float")
    return alike and spec_fits(spec, _with_unit_axes(spec, array).shape)


def _with_unit_axes(spec: TensorSpec, array: NDArray[Any]) -> NDArray[Any]:
    """With axes of length 1 added or dropped, if that makes it fit. No value moves."""
    if spec_fits(spec, array.shape):
        return array
    if [size for size in spec.shape if size != 1] == [size for size in array.shape if size != 1]:
        return array.reshape(tuple(map(int, spec.shape)))
    longer = (1,) * (len(spec.shape) - array.ndim) + array.shape
    return array.reshape(longer) if spec_fits(spec, longer) else array


@contextmanager
def failing_as(what: str, remedy: str = "") -> Iterator[None]:
    """Turn whatever a runtime raises into an `EngineError` that starts with `what`."""
    try:
        yield
    except FramescopeError:
        raise
    except Exception as error:
        cause = str(error).strip()[:1000] or type(error).__name__
        raise EngineError(f"{what}: {cause}", remedy) from error
