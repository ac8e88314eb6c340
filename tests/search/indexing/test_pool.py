import os
import signal
import threading

import psutil
import pytest

from tests.support.indexing import assert_same_index, noise, request, run_index, stored
from tests.support.media import write_video
from tests.support.siglip import tiny_siglip_spec
from workers.backends.base import Probe
from workers.core.errors import EngineError, NonFiniteError
from workers.core.specs import EngineSpec
from workers.engine.client import Engine
from workers.models.catalog import load_model
from workers.search.indexing import placement
from workers.search.indexing.embedder import Embedder
from workers.search.indexing.job import index_folder
from workers.search.indexing.requests import EmbedSetup, Indexed


@pytest.fixture
def expected(footage, tmp_path, monkeypatch):
    write_video(footage / "clip.mp4", noise(64 * 9))
    with monkeypatch.context() as patch:
        patch.setenv("FRAMESCOPE_HOME", str(tmp_path / "one host"))
        run_index(footage)
        return stored(footage)


def refuse_batches(monkeypatch, error_for):
    """Makes an engine answer with `error_for(engine, images)`, where that is not None."""
    submit = Engine.submit

    class Refusal:
        def __init__(self, error):
            self.error = error

        def result(self):
            raise self.error

    def refusing(self, request):
        error = error_for(self, request.images)
        return Refusal(error) if error else submit(self, request)

    monkeypatch.setattr(Engine, "submit", refusing)


def test_hosts_share_one_long_video(footage, expected, monkeypatch):
    hosts, together, embed = set(), threading.Event(), Embedder.embed

    def noting(self, piece, advance):
        if piece.source.path == "clip.mp4":
            hosts.add(self.engine.pid)
        if len(hosts) == 3:
            together.set()
        assert together.wait(120)
        return embed(self, piece, advance)

    monkeypatch.setattr(Embedder, "embed", noting)
    assert run_index(footage, devices=("cpu",) * 3)[0].embedded == 64 * 9 + 5
    assert_same_index(stored(footage), expected)


def test_a_host_that_dies_is_started_again(footage, expected):
    before = psutil.Process().children()
    events = index_folder(request(footage))
    next(event for event in events if isinstance(event, Indexed))
    (host,) = set(psutil.Process().children()) - set(before)
    os.kill(host.pid, signal.SIGKILL)
    list(events)
    assert_same_index(stored(footage), expected)


def test_the_others_finish_the_work_of_a_device_that_fails(footage, expected, monkeypatch):
    first, embed = [], Embedder.embed

    def failing(self, piece, advance):
        first.append(self)
        if self is first[0]:
            raise EngineError("It fell off the bus.")
        return embed(self, piece, advance)

    monkeypatch.setattr(Embedder, "embed", failing)
    assert "off the bus" in run_index(footage, devices=("cpu", "cpu"))[1]
    assert_same_index(stored(footage), expected)


@pytest.mark.parametrize(
    ("message", "reserved"),
    [
        ("CUDA failed in cudaMalloc: out of memory.", True),
        ("Available memory of 0 is smaller than requested bytes of 4096", False),
    ],
    ids=["TensorRT reserves for its largest batch", "ONNX Runtime's arena"],
)
def test_running_out_of_memory_reopens_the_engine(footage, monkeypatch, message, reserved):
    def error_for(engine, images):
        size = (engine.start().spec.batch_size or 8) if reserved else len(images)
        return EngineError(message) if size > 4 else None

    refuse_batches(monkeypatch, error_for)
    summary, notices = run_index(footage)
    assert notices.endswith("its batch is now 4.")
    assert (summary.embedded, stored(footage)["clip.mp4"][0]) == (155, [*range(150)])


def test_a_frame_that_gives_nan_fails_alone(footage, monkeypatch):
    corner = noise(5, seed=1)[2][0, 0].tolist()
    refuse_batches(
        monkeypatch,
        lambda _, images: (
            any(i[0, 0].tolist() == corner for i in images) and NonFiniteError("NaN.")
        ),
    )
    assert "stills#2: NaN" in run_index(footage)[1]
    assert stored(footage)["stills"][0] == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("engine", "devices", "hosts"),
    [
        (None, (), ["torch:fp32@cuda:0", "torch:fp32@cuda:1"]),
        (None, ("cuda:1",), ["torch:fp32@cuda:1"]),
        ("torch:fp16", (), ["torch:fp16@cuda:0", "torch:fp16@cuda:1"]),
        ("torch@cpu", (), ["torch:fp32@cpu"]),
        ("openvino", (), ["openvino:fp32"]),
        ("torch", ("lab/cuda:0", "cpu"), ["torch:fp32@lab/cuda:0", "torch:fp32@cpu"]),
    ],
)
def test_every_gpu_is_used_unless_devices_are_named(monkeypatch, engine, devices, hosts):
    names = ("cpu", "cuda:0", "cuda:1")
    variants = dict.fromkeys(names, dict.fromkeys(("fp32", "fp16"), "as-is"))
    probes = {"torch": Probe(True, devices=dict.fromkeys(names, "x"), variants=variants)}
    monkeypatch.setattr(placement, "list_runtimes", lambda: probes)
    monkeypatch.setattr(placement.shutil, "which", lambda tool: tool)
    setup = EmbedSetup(tiny_siglip_spec(), engine and EngineSpec.parse(engine), devices)
    choices = placement.place(setup, load_model(setup.model).info, [], exact=True)
    assert [str(choice.spec) for choice in choices] == hosts
