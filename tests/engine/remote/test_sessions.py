"""Sessions over a real OpenSSH server, and in another local interpreter."""

import ast
import os
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from tests.backends import graphs
from tests.backends.graphs import assert_right, sample
from tests.support.bare_python import bare_python
from tests.support.processes import wait_until_ended
from workers.backends import REGISTRY, load_backend
from workers.core import hosts
from workers.core.errors import (
    CancelledError,
    EngineCrashedError,
    EngineError,
    EngineUnavailableError,
    InputError,
    UsageError,
)
from workers.core.progress import listening
from workers.engine.probes import list_runtimes
from workers.engine.remote import files
from workers.engine.remote.agent import store
from workers.engine.remote.backend import AGENT_FILES, connect, open_link
from workers.rpc import link
from workers.training.machines import NODE_FILES

# A runtime that starts a helper, and then never gives the interpreter's lock back.
STUCK_RUNTIME = """
import ctypes, subprocess
subprocess.Popen(["sleep", "600"])
ctypes.PyDLL(None).sleep(600)
"""


@pytest.fixture
def request_for(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMESCOPE_GRAPH_CACHE", str(tmp_path / "work" / "cache"))

    def make(backend="onnxruntime", **changes):
        return graphs.request_for(backend, "cpu", tmp_path / "work", **changes)

    return make


@pytest.fixture
def backend(server):
    with closing(connect("lab", "onnxruntime")) as connected:
        yield connected


def with_module(server, name, source):
    """Let the host import this in place of a runtime."""
    (server.home / f"{name}.py").write_text(source)
    server.add_host("lab", bare_python(), setup="export PYTHONPATH=~")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def sent(events):
    return any("Sending" in event.stage for event in events)


def test_results_equal_the_local_ones_and_nothing_is_left(server, backend, request_for):
    (server.home / "numpy.py").write_text("raise SystemExit('the login folder was imported from')")
    inputs = sample(batch=3, count=2000)
    local = load_backend("onnxruntime").open(request_for()).run(inputs)
    with closing(backend.open(request_for())) as session:
        remote = session.run(inputs)
        assert session.precision == "fp32" and session.transfer_ms > 0
        running = server.programs()
        ssh = [child for child in psutil.Process().children() if child.name() == "ssh"]
        listeners = [c for p in running + ssh for c in p.net_connections() if c.status == "LISTEN"]
    np.testing.assert_array_equal(remote["best"], local["best"])
    np.testing.assert_allclose(remote["scores"], local["scores"], atol=1e-6)
    assert running and ssh and not listeners
    backend.close()
    wait_until_ended(running + ssh)
    assert not list(server.home.rglob("workers"))


def test_a_graph_is_sent_once_and_again_if_it_is_damaged(server, backend, request_for, monkeypatch):
    monkeypatch.setattr(files, "_PIECE_BYTES", 100)

    def is_sent():
        events = []
        with listening(events.append), closing(backend.open(request_for())) as session:
            assert_right(session.run(sample()), sample())
        backend.close()
        return sent(events)

    assert is_sent()
    assert not is_sent()
    (copy,) = server.home.rglob("graph.onnx")
    copy.write_bytes(copy.read_bytes()[:-1] + b"?")
    assert is_sent()


def test_a_scratch_graph_goes_with_its_session(server, backend, request_for, tmp_path):
    with closing(backend.open(request_for(cache_dir=str(tmp_path / "scratch")))):
        assert list(server.home.rglob("graph.onnx"))
    assert not list(server.home.rglob("graph.onnx"))


def test_weights_beside_the_graph_travel_with_it(backend, request_for, tmp_path):
    path = tmp_path / "it's $HOME.onnx"
    external = {"save_as_external_data": True, "location": "tensors.bin", "size_threshold": 0}
    onnx.save(graphs.in_onnx(), path, **external)
    assert_right(backend.open(request_for(path=str(path))).run(sample()), sample())
    (tmp_path / "tensors.bin").unlink()
    with pytest.raises(InputError, match=r"tensors\.bin"):
        backend.open(request_for(path=str(path)))


def test_errors_keep_their_kind_and_the_link(backend, request_for):
    with pytest.raises(UsageError, match="On lab: The option threads"):
        backend.open(request_for(options={"threads": "many"}))
    before, session = backend.link(), backend.open(request_for())
    with pytest.raises(EngineError, match="On lab: ONNX Runtime failed"):
        session.run({**sample(), "points": np.zeros(3, np.float32)})
    assert_right(session.run(sample()), sample())
    assert backend.link() is before


def test_a_link_that_drops_while_idle_is_made_again(server, backend, request_for):
    session = backend.open(request_for())
    running, before = server.programs(), backend.link()
    server.drop_connections()
    wait_until_ended(running)
    wait_for(lambda: not before.alive)
    assert_right(session.run(sample()), sample())


def test_a_hung_host_is_an_error_and_then_a_reconnect(server, backend, request_for, monkeypatch):
    session = backend.open(request_for())
    running = server.programs()
    server.freeze_connections()
    with monkeypatch.context() as patch, pytest.raises(EngineCrashedError, match="not answered"):
        patch.setattr(link, "SILENT_SECONDS", 0.5)
        session.run(sample())
    server.drop_connections()
    wait_until_ended(running)
    assert_right(session.run(sample()), sample())


def test_a_host_that_stays_down_is_a_crash_not_an_absent_engine(server, backend, request_for):
    session, before = backend.open(request_for()), backend.link()
    (server.folder / "user_key.pub").write_text("")
    server.drop_connections()
    wait_for(lambda: not before.alive)
    with pytest.raises(EngineCrashedError, match="Cannot reach the host lab"):
        session.run(sample())
    with pytest.raises(EngineUnavailableError, match="no password"):
        connect("lab", "onnxruntime").probe()


@pytest.mark.parametrize("ending", ["drop", "cancel"])
def test_a_stuck_runtime_is_ended_with_its_helpers(server, ending):
    with_module(server, "acl", STUCK_RUNTIME)
    stop, running = threading.Event(), []

    def is_stuck():
        with suppress(psutil.NoSuchProcess):  # the login's own commands come and go
            return any(program.name() == "sleep" for program in server.programs())

    def end_it():
        wait_for(is_stuck)
        running.extend(server.programs())
        server.drop_connections() if ending == "drop" else stop.set()

    thread = threading.Thread(target=end_it)
    thread.start()
    kind, words = (EngineCrashedError, "was lost") if ending == "drop" else (CancelledError, None)
    with listening(print, stop), pytest.raises(kind, match=words):
        connect("lab", "ascend").probe()
    thread.join()
    wait_until_ended(running)


def test_one_runtime_that_crashes_hides_no_other(server):
    with_module(server, "tensorrt", "import os; print('noise'); os.kill(os.getpid(), 11)")
    runtimes = list_runtimes("lab")
    assert list(runtimes) == list(REGISTRY)
    assert [name for name, probe in runtimes.items() if probe.available] == ["onnxruntime"]
    assert "Segmentation fault" in runtimes.pop("tensorrt").reason
    # Each of these imported on the old Python, as far as its runtime.
    assert all("No module named" in p.reason for p in runtimes.values() if not p.available)


def test_a_host_that_never_starts_is_given_up_on(monkeypatch):
    monkeypatch.setattr(link, "START_SECONDS", 0.2)
    with pytest.raises(EngineCrashedError, match="slow has not answered"):
        open_link(hosts.Host("slow", setup="sleep 600"))


def test_a_host_cannot_have_our_records_built_here(server):
    source = """
from workers.backends.base import Probe
from workers.core.progress import report
report(Probe(True))
"""
    with_module(server, "acl", source)
    with pytest.raises(EngineCrashedError, match="lab sent something unreadable"):
        connect("lab", "ascend").probe()


def test_a_python_without_numpy_says_so(tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" -I -S "$@"\n')
    python.chmod(0o755)
    hosts.save_host(hosts.Host("empty", python=str(python)))
    with pytest.raises(EngineUnavailableError, match="NumPy is not installed"):
        connect("empty", "onnxruntime").probe()


@pytest.mark.verify
def test_a_torch_module_runs_in_another_interpreter(request_for):
    hosts.save_host(hosts.Host("other", python=sys.executable))
    with closing(connect("other", "torch")) as backend:
        assert "int8" not in backend.probe().variants["cpu"]
        session = backend.open(request_for("torch"))
        for inputs in (sample(), sample(batch=3, count=9)):
            assert_right(session.run(inputs), inputs)


@pytest.mark.parametrize("patterns", [AGENT_FILES, NODE_FILES])
def test_what_is_sent_needs_only_python_3_8_and_itself(patterns):
    sources = link.sources(patterns)
    for name, source in sources.items():
        tree = ast.parse(source, name, feature_version=(3, 8))
        for node in (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)):
            assert node.module in sources or not node.module.startswith("workers"), name
        newer = {"removeprefix", "removesuffix", "is_relative_to", "cache", "pairwise", "strict"}
        used = {getattr(n, "attr", None) for n in ast.walk(tree)}
        zips = [n for n in ast.walk(tree) if getattr(getattr(n, "func", 0), "id", "") == "zip"]
        assert not newer & (used | {word.arg for call in zips for word in call.keywords}), name


def test_the_far_cache_drops_its_oldest_files_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("FRAMESCOPE_HOST_CACHE", str(tmp_path))
    monkeypatch.setattr(store, "MAX_BYTES", 25)
    names = [
        "notes.txt",
        "graphs/a/graph.onnx",
        ".partial-1",
        "built/x/b.om",
        "graphs/c/graph.onnx",
    ]
    for age, name in enumerate(names):
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (age, age))
    assert store.missing({"graphs/d/graph.onnx": ""}) == ["graphs/d/graph.onnx"]
    left = [name for name in names if (tmp_path / name).exists()]
    assert left == ["notes.txt", "built/x/b.om", "graphs/c/graph.onnx"]
