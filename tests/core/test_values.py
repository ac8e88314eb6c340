import codecs
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.results import load_result
from workers.core import errors, progress, text
from workers.core.frames import Sampling
from workers.core.results import save_result
from workers.core.specs import EngineSpec
from workers.tasks.detect.result import Detections
from workers.tasks.embed.result import Embedding
from workers.tasks.match.result import Features, Matches
from workers.tasks.segment.result import Segmentation

RESULTS = [
    Embedding(np.arange(3)),
    Detections(np.ones((2, 4)), np.ones(2), np.arange(2), ("cat", "<b>")),
    Detections.empty(),
    Segmentation(np.eye(3), ("a", "b"), confidence=np.full((2, 2), 200)),
    Features(np.ones((1, 2)), np.ones(1), np.ones((1, 8)), (4, 3)),
    Matches.empty(),
]


@pytest.mark.parametrize(
    ("typed", "spec"),
    [
        ("torch", EngineSpec("torch")),
        ("onnxruntime:int8", EngineSpec("onnxruntime", "int8")),
        ("tensorrt:fp16@cuda:1", EngineSpec("tensorrt", "fp16", "cuda:1")),
        ("ascend:fp16@lab/npu:0", EngineSpec("ascend", "fp16", "npu:0", "lab")),
        ("openvino=a@b:c=d.onnx", EngineSpec("openvino", file=Path("a@b:c=d.onnx").absolute())),
        ("openvino=~$copy.onnx", EngineSpec("openvino", file=Path("~$copy.onnx").absolute())),
    ],
)
def test_engine_specs_read_and_write_back(typed, spec):
    assert EngineSpec.parse(typed) == spec
    assert EngineSpec.parse(str(spec)) == spec


@given(st.text("ab1:@/=-. ~", max_size=12))
def test_any_engine_text_is_read_or_refused(typed):
    try:
        spec = EngineSpec.parse(typed)
    except errors.UsageError as error:
        assert repr(typed) in error.message
    else:
        assert not spec.host.startswith("-")


@pytest.mark.parametrize(
    "wish", [{"fps": 0}, {"fps": np.nan}, {"every": 0}, {"fps": 1, "every": 2}]
)
def test_bad_sampling_is_refused(wish):
    with pytest.raises(errors.UsageError):
        Sampling(**wish)


@pytest.mark.parametrize("result", RESULTS, ids=lambda result: type(result).__name__)
def test_results_survive_saving_and_damage_is_noticed(result, tmp_path):
    save_result(path := tmp_path / "result.npz", result)
    loaded = load_result(path)
    np.testing.assert_equal(vars(loaded), vars(result))
    path.write_bytes(path.read_bytes()[:-30])
    assert load_result(path) is None


def test_a_flipped_byte_gives_the_same_result_or_none(tmp_path):
    save_result(path := tmp_path / "result.npz", Embedding(np.arange(2000)), durable=False)
    data, wanted = path.read_bytes(), list(range(2000))
    for at in range(-150, 450):  # the archive's and the arrays' headers
        damaged = bytearray(data)
        damaged[at] ^= 1
        path.write_bytes(damaged)
        loaded = load_result(path)
        assert loaded is None or loaded.vector.tolist() == wanted


def test_results_are_checked_and_frozen():
    with pytest.raises(ValueError, match="scores"):
        Detections(np.ones((2, 4)), np.ones(3), np.zeros(2), ("cat",))
    with pytest.raises(ValueError, match="read-only"):
        RESULTS[1].boxes[0] = 0


@pytest.mark.parametrize(
    "data", [b"\xc3\xa9\r\nb", codecs.BOM_UTF8 + b"\xc3\xa9\nb", "é\r\nb".encode("utf-16")]
)
def test_hand_saved_text_reads_the_same(data, tmp_path):
    (tmp_path / "t").write_bytes(data)
    assert text.read_text(tmp_path / "t") == "é\nb"


def test_other_encodings_are_named_by_line(tmp_path):
    (tmp_path / "t").write_bytes(b"a\ncaf\xe9")
    with pytest.raises(errors.InputError, match="line 2"):
        text.read_text(tmp_path / "t")


def test_a_file_that_states_no_size_is_held_to_the_limit():
    with pytest.raises(errors.InputError, match="limit of 1 MB"):
        text.read_text(Path("/dev/zero"), 1 << 20)


@given(st.text())
def test_a_file_stem_stays_in_its_folder(name):
    assert (Path("out") / text.file_stem(name)).parent == Path("out")
    assert text.file_stem(name) != ".."


def test_formulas_stay_text_in_csv():
    assert [text.csv_cell(v) for v in ("=1+1", "cat", -1)] == ["'=1+1", "cat", -1]


def test_clock_rounds_into_the_next_minute():
    assert [text.clock(s) for s in (13.81, 59.999, 3673.8)] == [
        "00:13.81",
        "01:00.00",
        "1:01:13.80",
    ]


def test_errors_cross_processes_with_their_kind_and_remedy():
    back = errors.from_plain(errors.to_plain(OSError(28, "No space left on device", "/x")))
    assert isinstance(back, errors.StorageError)
    assert "/x" in back.message and "disk space" in back.remedy
    assert (
        type(errors.from_plain({"kind": "explain", "message": "", "remedy": ""}))
        is errors.InternalError
    )


def test_work_whose_progress_is_hidden_can_still_be_cancelled():
    stop, outer, inner = threading.Event(), [], []
    with progress.listening(outer.append, stop), progress.listening(inner.append):
        progress.report(progress.Progress("Building"))
        assert not progress.is_cancelled()
        stop.set()
        assert progress.is_cancelled()
    assert (outer, inner) == ([], [progress.Progress("Building")])
