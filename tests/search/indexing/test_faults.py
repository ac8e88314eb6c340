"""Commands that are killed, that run at once, and that are watched for connections."""

import json
import os
import random
import shutil
import time

import pytest

from tests.support.indexing import assert_same_index, noise, run_index, start_command, stored, tiny
from tests.support.media import write_video
from workers.search.store import Store, stored_models

FLAGS = ("--every", "1", "--keep-duplicates", "--json")


def committed(home):
    return {file.name: file.read_bytes() for file in home.glob("data/index/*/*/chunks/*/[!.]*")}


@pytest.mark.parametrize("tries", [4, pytest.param(100, marks=pytest.mark.verify)])
def test_a_kill_at_any_moment_loses_no_finished_work(footage, tmp_path, monkeypatch, tries):
    write_video(footage / "long.mp4", noise(64 * 20, seed=2))
    seconds = run_index(footage)[0].seconds
    expected, chance, home, killed = stored(footage), random.Random(0), tmp_path / "killed", 0
    monkeypatch.setenv("FRAMESCOPE_HOME", str(home))
    for _ in range(tries):
        before = committed(home)
        with start_command("index", footage, *tiny(), *FLAGS) as command:
            stage = chance.choice(["Listing", "Indexing", "Indexing", "Indexing"])
            next((line for line in command.stderr if line.startswith(stage)), None)
            time.sleep(chance.uniform(0, seconds / 2))
            command.kill()
        killed += command.returncode != 0
        assert before.items() <= committed(home).items()
        for store in map(Store, stored_models()):
            store.refresh()
            assert all(store.read(entry) for entry in list(store.entries.values()))
        if len(committed(home)) == 24:
            assert run_index(footage)[0].sampled == 0
            assert_same_index(stored(footage), expected)
            shutil.rmtree(home / "data")
    left = 24 - len(committed(home))
    assert run_index(footage)[0].sampled <= 64 * left
    assert_same_index(stored(footage), expected)
    assert not list(home.rglob("*.damaged-*"))
    assert killed > tries / 4


def test_three_commands_at_once_make_one_index(footage, tmp_path, monkeypatch):
    write_video(footage / "long.mp4", noise(64 * 10, seed=2))
    for command in [start_command("index", footage, *tiny(), *FLAGS) for _ in range(3)]:
        errors = command.communicate(timeout=600)[1]
        assert command.returncode == 0, errors
    found = stored(footage)
    manifest = Store(*stored_models()).folder / "manifest.log"
    assert len(manifest.read_bytes().splitlines()) == 1 + 14
    monkeypatch.setenv("FRAMESCOPE_HOME", str(tmp_path / "alone"))
    run_index(footage)
    assert_same_index(found, stored(footage))


def test_cached_weights_need_no_connection(footage, tmp_path):
    """Every Python process of the commands refuses, and notes, any use of the network."""
    from workers.models.catalog import default_model, load_model

    load_model(default_model("embed"))
    log = tmp_path / "connections.txt"
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def watch(event, arguments):\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo', 'socket.sendto'):\n"
        f"        print(event, arguments, file=open({str(log)!r}, 'a'), flush=True)\n"
        "        raise OSError('no network in this test')\n"
        "sys.addaudithook(watch)\n"
        f"print('watching', file=open({str(log)!r}, 'a'), flush=True)\n"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    for arguments in (("index",), ("search", "--text", "a car")):
        command = start_command(*arguments, footage / "stills", "--json", env=environment)
        output, errors = command.communicate(timeout=800)
        assert command.returncode == 0, errors
    assert len(json.loads(output)["hits"]) == 5
    lines = log.read_text().splitlines()
    assert set(lines) == {"watching"}
    assert len(lines) >= 4  # both commands, and their engines
