"""What every backend must do: against the doubles, and on any real hardware that is here."""

import functools

import numpy as np
import pytest

from tests.backends.conftest import Target
from tests.backends.graphs import assert_right, sample
from tests.doubles import DOUBLES
from workers.backends import REGISTRY, load_backend
from workers.core.errors import EngineError, UsageError
from workers.engine.self_test import engines_to_check, trial

REAL = [f"{name}@{kind}" for name in REGISTRY for kind in ("cpu", "accelerator")]


@functools.cache
def real_probe(name):
    return load_backend(name).probe()


@pytest.fixture(params=[*DOUBLES, *REAL])
def target(request, double, tmp_path):
    if request.param in DOUBLES:
        return double(request.param)
    name, kind = request.param.split("@")
    devices = [one for one in real_probe(name).devices if (one == "cpu") == (kind == "cpu")]
    if not devices:
        pytest.skip("needs the hardware")
    return Target(name, devices[0], tmp_path)


def test_every_precision_passes_the_self_test(target):
    engines = engines_to_check({target.name: target.backend.probe()})
    checks = [trial.check(engine) for engine in engines if engine.device == target.device]
    assert len(checks) >= 2
    assert [(str(check.engine), check.problem) for check in checks if not check.passed] == []
    if target.ledger is not None:
        assert set(target.ledger.runs) == {1}  # the device that was asked for


def test_named_arrays_go_in_and_come_out(target):
    first, second, larger = sample(seed=1), sample(seed=2), sample(batch=3, count=9)
    second["points"] = np.asfortranarray(second["points"])
    first["points"].flags.writeable = False
    with target.session() as session:
        assert session.precision == "fp32"
        results = [session.run(inputs) for inputs in (first, second, larger, first)]
        # Checked only now: a later run must leave an earlier result alone.
        for outputs, inputs in zip(results, (first, second, larger, first), strict=True):
            assert_right(outputs, inputs)

        with pytest.raises(EngineError):
            session.run({**first, "points": first["points"][0, :3]})
        assert_right(session.run(second), second)
        session.close()
    assert_right(results[0], first)


def test_a_file_that_is_no_graph_is_named(target, tmp_path):
    if target.backend.runs_modules:
        assert target.backend.no_trace_reason  # it reads no file, so it has no nodes either
        return
    for suffix in (".onnx", *target.backend.ready_suffixes):
        path = tmp_path / f"broken{suffix}"
        path.write_bytes(b"\xffnot a graph")
        with pytest.raises(EngineError, match=path.name):
            target.run_once(path=str(path))


@pytest.mark.parametrize("name", ["torch", "onnxruntime", "openvino", "litert"])
def test_each_option_of_a_cpu_runtime_refuses_nonsense(name, tmp_path):
    target = Target(name, "cpu", tmp_path)
    target.run_once(options={"threads": "1"})
    for key in set(target.backend.option_keys()) - {"gpu_memory_mb"}:
        with pytest.raises(UsageError, match=key):
            target.run_once(options={key: "many"})
