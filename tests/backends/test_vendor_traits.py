"""What is particular to one vendor."""

import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.backends import graphs
from tests.backends.graphs import assert_right, sample
from tests.doubles.atc import offline_model
from tests.support.processes import wait_until_ended
from workers.backends import shaped, torch_eager
from workers.backends.ascend.model import _output_names
from workers.core.errors import CancelledError, EngineError, EngineUnavailableError
from workers.core.progress import listening
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.choice import choose
from workers.engine.self_test import trial
from workers.engine.setup import set_up

SIZES = {name: array.shape for name, array in sample().items()}


def built_file(target, suffix):
    (path,) = Path(target.request().cache_dir).glob(f"*{suffix}")
    return str(path)


def test_tensorrt_serves_every_count_with_one_engine_and_keeps_its_buffers(double):
    target = double("tensorrt-11")
    with target.session() as session:
        for count in (16, 1, 7, 16):
            assert_right(session.run(sample(count=count)), sample(count=count))
    (build,) = target.ledger.builds
    assert build["profile"]["points"] == [(1, 1, 16), (1, 8, 16), (4, 16, 16)]
    assert build["tf32"] is False
    assert target.ledger.calls.count("cudaMalloc") == 4


def test_tensorrt_builds_again_for_a_count_outside_the_profile(double):
    target = double("tensorrt-10")
    with target.session() as session:
        for count in (8, 40, 64, 33, 0):
            assert_right(session.run(sample(count=count)), sample(count=count))
    assert [build["profile"]["keep"][2][1] for build in target.ledger.builds] == [16, 64, 1]


def test_tensorrt_takes_its_options(double):
    target = double("tensorrt-11")
    options = {"workspace_mb": "64", "optimisation_level": "1", "tf32": "on"}
    with target.session(batch_size=8, options={**options, "profile": "count:2:5:99"}) as session:
        session.run(sample())
        assert session.precision == "tf32"
    (build,) = target.ledger.builds
    assert (build["workspace"], build["level"], build["tf32"]) == (64 << 20, 1, True)
    assert build["profile"]["keep"] == [(1, 2, 1), (8, 5, 1), (8, 99, 1)]


@pytest.mark.parametrize("name", ["tensorrt-10", "tensorrt-11"])
def test_tensorrt_gives_outputs_whose_size_depends_on_the_data(double, name):
    with double(name).session(model=graphs.in_onnx(with_positions=True)) as session:
        for share in (0.3, 0, 1):
            inputs = sample(count=10)
            inputs["keep"] = inputs["points"][..., :1] < 2 * share - 1
            found = session.run(inputs)["positions"]
            np.testing.assert_array_equal(found, np.stack(inputs["keep"].nonzero()))


def test_tensorrt_stops_in_the_middle_of_a_build(double):
    target, stop = double("tensorrt-11"), threading.Event()
    target.ledger.on_build = stop.set
    with listening(lambda _: None, stop), pytest.raises(CancelledError):
        target.run_once()
    assert target.ledger.builds == []


def test_tensorrt_runs_a_ready_engine_within_its_profile(double):
    target = double("tensorrt-11")
    target.run_once()
    with target.session(path=built_file(target, ".engine"), inputs=(), outputs=()) as session:
        assert session.precision == "as built"
        assert_right(session.run(sample(count=3)), sample(count=3))
        with pytest.raises(EngineError, match="outside the profile"):
            session.run(sample(count=17))
    assert len(target.ledger.builds) == 1


def test_torch_tensorrt_is_true_fp32_and_takes_its_options(double):
    target = double("torch-tensorrt")
    details = target.run_once(
        options={"full": "on", "workspace_mb": "2", "optimisation_level": "5"}
    )
    assert (details["tensorrt_parts"], details["torch_parts"]) == (1, 0)
    (build,) = target.ledger.builds
    assert build["disable_tf32"] and build["require_full_compilation"]
    assert (build["workspace_size"], build["optimization_level"]) == (2 << 20, 5)


def test_torch_tensorrt_has_fp16_from_2_15(double, monkeypatch):
    target, engine = double("torch-tensorrt"), EngineSpec("torch-tensorrt", "fp16")
    with pytest.raises(EngineUnavailableError, match=r"2\.15"):
        set_up(engine)
    monkeypatch.setattr("torch_tensorrt.__version__", "2.15.0.dev1+cu130")
    assert trial.check(engine).passed and target.ledger.builds[0]["precision"] == "fp16"


@pytest.mark.parametrize(
    ("capability", "usable"),
    [((6, 1), False), ((7, 0), False), ((7, 5), True), ((8, 9), True), ((12, 0), True)],
)
def test_a_gpu_is_chosen_only_if_torch_has_kernels_for_it(double, monkeypatch, capability, usable):
    double("torch-cuda").ledger.chip, events = capability, []
    monkeypatch.setattr("shutil.which", lambda name: name)
    with listening(events.append):
        chosen = choose(ModelSpec("detect", "detr-resnet-50"), None)
    assert (chosen.device == "cuda:0") == usable == (not events)
    if not usable:
        assert "no kernels" in events[0].text
        with pytest.raises(EngineUnavailableError, match=f"sm_{capability[0]}{capability[1]}"):
            set_up(EngineSpec("torch", device="cuda"))


@pytest.mark.parametrize(
    ("kernels", "capability", "usable"),
    [
        (["sm_86", "sm_90"], (8, 0), False),
        (["sm_80", "sm_90"], (12, 0), False),
        (["sm_100a"], (10, 3), False),
        (["sm_100f", "sm_90a"], (10, 3), True),
        (["gfx90a"], (9, 0), True),
        ([], (6, 1), True),
    ],
)
def test_which_kernels_run_on_a_gpu(kernels, capability, usable):
    assert torch_eager.has_kernels(kernels, capability) == usable


def test_torch_tensorrt_fails_on_an_uncompiled_graph(double):
    import torch

    only = {"module": torch.nn.Identity, "inputs": graphs.INPUTS[:1]}
    with pytest.raises(EngineError, match="compiled none"):
        double("torch-tensorrt").run_once(**only)


@pytest.mark.parametrize("name", ["migraphx-amd", "migraphx-hygon"])
@pytest.mark.parametrize("offload", [True, False])
def test_migraphx_runs_with_and_without_offload_copy_also_from_a_ready_file(double, name, offload):
    target, on_amd = double(name), name.endswith("amd")
    target.device = f"gpu:{int(on_amd)}"
    details = target.run_once(
        options={"offload_copy": str(offload), "exhaustive_tune": str(on_amd)}
    )
    assert (details["offload_copy"], details["api"].lower()) == (offload, name[9:])
    (build,) = target.ledger.builds
    assert (build["device"], build["fast_math"], build["exhaustive_tune"]) == (
        on_amd,
        False,
        on_amd,
    )

    with target.session(path=built_file(target, ".mxr"), inputs=(), outputs=()) as session:
        for seed in range(3):
            outputs = session.run(sample(seed=seed))
            assert_right(
                dict(zip(graphs.OUTPUTS, outputs.values(), strict=True)), sample(seed=seed)
            )
    assert target.ledger.calls.count("allocate_gpu") == (0 if offload else 4)


@pytest.mark.parametrize("offload", ["on", "off"])
def test_hygon_never_runs_a_loaded_program_in_place_of_another_gpus(double, offload):
    target = double("migraphx-hygon")
    for device in ("gpu:0", "gpu:1", "gpu:1"):
        replace(target, device=device).run_once(options={"offload_copy": offload})
    assert target.ledger.runs == [0, 1, 1]
    with pytest.raises(EngineUnavailableError, match="HIP_VISIBLE_DEVICES"):
        target.run_once(path=built_file(target, ".mxr"))


def test_migraphx_calibrates_on_samples_of_other_shapes_but_never_on_none(double):
    target = double("migraphx-amd")
    int8 = {"precision": "int8", "tolerance": 0.1}
    target.run_once(calibration=(sample(batch=3, count=9), sample(count=2)), **int8)
    assert target.ledger.calls.count("argument") == 2 * (4 + 1)  # two inputs; four rows and a run
    assert not target.run_once(calibration=(sample(),), **int8)["cached"]
    with pytest.raises(EngineError, match="calibrate"):
        target.run_once(**int8)
    with pytest.raises(EngineError, match="'points'"):
        target.run_once(calibration=({"pionts": sample()["points"]},), **int8)


def test_only_a_few_shapes_stay_on_the_device(double):
    target = double("migraphx-amd")
    with target.session() as session:
        for count in range(1, 9):
            session.run(sample(count=count))
        assert len(target.ledger.live) == shaped.MAX_RESIDENT_BUILDS


@given(*[st.lists(st.integers(1, 6), min_size=2, max_size=2)] * 2)
def test_fitting_crops_or_repeats(old, new):
    array = np.arange(np.prod(old)).reshape(old)
    wanted = np.tile(array, (6, 6))[: new[0], : new[1]]
    np.testing.assert_array_equal(shaped.fitted(array, tuple(new)), wanted)


def ready_om(target, sizes=SIZES, **more):
    path = target.folder.parent / "ready.om"
    path.write_bytes(offline_model(graphs.in_onnx(), sizes, **more))
    return {"path": str(path), "inputs": (), "outputs": ()}


def test_ascend_keeps_a_device_open_for_its_other_models_and_threads(double):
    target = double("ascend")
    request = target.request(**ready_om(target))
    sessions = [
        target.backend.open(r) for r in (request, request, replace(request, device="npu:0"))
    ]
    results = []
    for session in sessions:
        with closing(session):
            thread = threading.Thread(target=lambda s=session: results.append(s.run(sample())))
            thread.start()
            thread.join()
    assert target.ledger.runs == [1, 1, 0]
    for outputs in results:
        assert_right(outputs, sample())


def test_a_ready_file_gets_the_float_width_that_it_was_built_for(double):
    target, inputs = double("ascend"), sample()
    with target.session(**ready_om(target)) as session:
        assert_right(session.run({**inputs, "points": inputs["points"].astype(float)}), inputs)
        with pytest.raises(EngineError, match="'keep' must be bool"):
            session.run({**inputs, "keep": inputs["keep"] * 0.5})


def test_ascend_widens_bfloat16(double):
    target = double("ascend")
    target.run_once(tolerance=0.03, **ready_om(target, bfloat16=["scores"]))


def test_ascend_names_what_a_ready_file_wants(double):
    target = double("ascend")
    with pytest.raises(EngineError, match=r"must be float32 \[1, 5, 16\], but is float32 \[1, 4"):
        target.run_once(sample(count=4), **ready_om(target))
    with pytest.raises(EngineError, match="no fixed shape"):
        target.run_once(**ready_om(target, {"points": [-1, 5, 16], "keep": [-1, 5, 1]}))
    with pytest.raises(EngineError, match="kind of chip"):
        target.run_once(**ready_om(target, chip="Ascend910B"))


def test_a_built_file_takes_inputs_of_other_names_order_and_unit_axes(double):
    target, inputs = double("ascend"), sample()
    with target.session(**ready_om(target)) as session:
        given = {"mask": inputs["keep"][..., 0], "phrases": inputs["points"][0]}
        assert_right(session.run(given), inputs)
        with pytest.raises(EngineError, match=r"takes 'points' float32 \[1, 5, 16\], 'keep' bool"):
            session.run({**given, "phrases": given["phrases"].T})


def test_drafting_a_card_for_a_built_file_shows_its_tensors(double, cli):
    path = ready_om(double("ascend"))["path"]
    said = " ".join(cli("card", "draft", path, expect=2).err.split())
    assert "'points' float32 [1, 5, 16]" in said and "gives 'scores' float32 [1, 5, 8]" in said


@pytest.mark.parametrize(
    ("chip", "has_fp32"),
    [("Ascend310P3", False), ("Ascend910B", False), ("Ascend910B3", True), ("Ascend310B4", True)],
)
def test_ascend_offers_fp32_by_chip_and_runs_a_ready_file_on_any(double, chip, has_fp32):
    target = double("ascend")
    target.ledger.chip = chip
    assert ("fp32" in target.backend.probe().variants["npu:1"]) == has_fp32
    assert set_up(EngineSpec("ascend", file=Path(ready_om(target, chip=chip)["path"])))
    if not has_fp32:
        with pytest.raises(EngineUnavailableError, match=f"{chip} has no fp32"):
            set_up(EngineSpec("ascend"))


def test_a_graph_that_variants_leave_alone_says_what_a_310p_computes_it_in(double):
    target = double("ascend")
    target.ledger.chip = "Ascend310P3"
    with target.session(options={"op_select_impl_mode": "high_precision"}) as session:
        assert_right(session.run(sample()), sample(), 0.01)
        assert session.precision == "fp16"


def test_ascend_has_int8_only_from_a_ready_file(double):
    target = double("ascend")
    target.run_once(precision="int8", **ready_om(target))
    with pytest.raises(EngineUnavailableError, match=r"ready \.om"):
        target.run_once(precision="int8")


@pytest.mark.parametrize(
    ("found", "wanted", "names"),
    [
        (["/a/Add:0:logits", "Mul_1:0:out:0"], [], ["logits", "out:0"]),
        (["Add:0:b", "Mul:0:a"], ["a", "b"], ["b", "a"]),
        (["Add:0", "Mul:0"], ["a", "b"], ["a", "b"]),
    ],
)
def test_ascend_output_names(found, wanted, names):
    assert _output_names(found, wanted) == names


def test_atc_failures_are_explained(double, monkeypatch):
    target = double("ascend")
    monkeypatch.setenv("ATC_DOUBLE", "fail")
    with pytest.raises(EngineError, match=r"graph\.onnx .* E19010: No parser"):
        target.run_once()
    monkeypatch.setenv("PATH", "")
    with pytest.raises(EngineUnavailableError, match=r"set_env\.sh"):
        target.run_once()


def test_cancelling_ends_the_compiler_behind_atc(double, monkeypatch):
    target, stop, started = double("ascend"), threading.Event(), []
    monkeypatch.setenv("ATC_DOUBLE", "hang")
    before = set(psutil.Process().children(recursive=True))

    def stop_once_it_runs(_):
        started[:] = set(psutil.Process().children(recursive=True)) - before
        if len(started) >= 2:
            stop.set()

    with listening(stop_once_it_runs, stop), pytest.raises(CancelledError):
        target.run_once()
    wait_until_ended(started)


def test_onnxruntime_reports_the_share_of_nodes_on_cuda(double):
    target = double("onnxruntime-cuda")
    details = target.run_once(options={"gpu_memory_mb": "8"})
    assert details == {"share_on_device": 0.75, "left_on_cpu": {"ArgMax": 1}}
    assert target.ledger.builds[0]["gpu_mem_limit"] == str(8 << 20)


def test_onnxruntime_offers_no_gpu_where_the_driver_finds_none(double):
    assert list(double("onnxruntime-cuda", fail_at=0).backend.probe().devices) == ["cpu"]
