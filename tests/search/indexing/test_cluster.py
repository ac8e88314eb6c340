import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil
import pytest

from tests.support import REPOSITORY
from tests.support.indexing import assert_same_index, noise, run_index, start_command, stored, tiny
from tests.support.media import write_video
from workers.search.store import Store, stored_models

FLAGS = ("--every", "1", "--keep-duplicates", "--json")


@pytest.fixture
def expected(footage, tmp_path, monkeypatch):
    write_video(footage / "long.mp4", noise(64 * 12, seed=2))
    with monkeypatch.context() as patch:
        patch.setenv("FRAMESCOPE_HOME", str(tmp_path / "one process"))
        run_index(footage)
        return stored(footage)


@pytest.fixture(autouse=True)
def ray_folder(monkeypatch):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # short, for sockets
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield


@pytest.mark.verify
def test_a_node_that_is_killed_loses_nothing(footage, expected, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    script = [sys.executable, "-m", "tests.support.ray_cluster"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(script, cwd=REPOSITORY, **pipes) as cluster:
        address = next(line.split()[1] for line in cluster.stdout if line.startswith("address"))
        assert address.startswith("127.0.0.1:")
        command = start_command("index", footage, *tiny(), *FLAGS, "--ray", address)
        output, errors = command.communicate(timeout=600)
        assert "killed" in cluster.communicate(timeout=120)[0], errors
    assert command.returncode == 0, errors
    assert json.loads(output)["embedded"] == 64 * 12 + 155
    assert_same_index(stored(footage), expected)
    manifest = Store(*stored_models()).folder / "manifest.log"
    assert len(manifest.read_bytes().splitlines()) == 1 + 16


def test_a_cold_local_cluster_stays_on_loopback_and_is_stopped(
    footage, expected, tmp_path, monkeypatch
):
    monkeypatch.setenv("FRAMESCOPE_GRAPH_CACHE", str(tmp_path / "no graphs yet"))
    (tmp_path / "workers.py").write_text("raise SystemExit('the user’s own module')", "utf-8")
    command = start_command("index", footage, *tiny(), *FLAGS, "--ray", "local", cwd=tmp_path)
    family, addresses = set(), set()
    while command.poll() is None:
        with suppress(psutil.Error):
            for process in psutil.Process(command.pid).children(recursive=True):
                family.add(process)
                for link in process.net_connections():
                    addresses.update(end.ip for end in (link.laddr, link.raddr) if end)
        time.sleep(0.5)
    output, errors = command.communicate()
    assert command.returncode == 0, errors
    assert json.loads(output)["embedded"] == 64 * 12 + 155
    assert_same_index(stored(footage), expected)
    assert "127.0.0.1" in {address.removeprefix("::ffff:") for address in addresses}
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    left = psutil.wait_procs(family, timeout=30)[1]
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []


def test_an_unreachable_cluster_is_an_error_and_no_local_run(footage, cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for command in (("index", footage), ("embed", "-fp", footage, "-o", os.devnull)):
            errors = cli(*command, *tiny(), "--ray", address, expect=2).err
            assert f"No Ray cluster answers at {address}" in errors
    assert "HOST:PORT" in cli("index", footage, *tiny(), "--ray", "no port", expect=2).err
    assert not stored(footage)
