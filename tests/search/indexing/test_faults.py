"""Commands that are killed, that run at once, and that are watched for connections."""

import json
import os
import random
import shutil
import time

import pytest

from tests.support import REPOSITORY
from tests.support.indexing import assert_same_index, noise, run_index, start_command, stored, tiny
from tests.support.media import write_video
from tests.support.siglip import tiny_siglip2
from workers.search.pt_files import write_pt
from workers.search.store import Store, stored_models

FLAGS = ("--every", "1", "--keep-duplicates", "--json")


def committed(home):
    files = {file.name: file.read_bytes() for file in home.glob("data/index/*/*/chunks/*/[!.]*")}
    return {name: data for name, data in files.items() if b"only=preview" not in data}


@pytest.mark.parametrize("tries", [4, pytest.param(100, marks=pytest.mark.verify)])
def test_a_kill_at_any_moment_loses_no_finished_work(footage, tmp_path, monkeypatch, tries):
    write_video(footage / "long.mp4", noise(64 * 20, seed=2))
    seconds = run_index(footage)[0].seconds
    expected, chance, home, killed = stored(footage), random.Random(0), tmp_path / "killed", 0
    monkeypatch.setenv("FRAMESCOPE_HOME", str(home))
    for _ in range(tries):
        before = committed(home)
        with start_command("index", footage, *tiny(), *FLAGS) as command:
            stage = chance.choice(["Listing", "Embedding the first", "Indexing", "Indexing"])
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


def test_three_commands_at_once_embed_each_frame_once(footage, tmp_path, monkeypatch):
    write_video(footage / "long.mp4", noise(64 * 10, seed=2))
    embedded = 0
    for command in [start_command("index", footage, *tiny(), *FLAGS) for _ in range(3)]:
        output, errors = command.communicate(timeout=600)
        assert command.returncode == 0, errors
        embedded += json.loads(output)["embedded"]
    assert embedded == 64 * 10 + 155
    found = stored(footage)
    manifest = Store(*stored_models()).folder / "manifest.log"
    assert len(manifest.read_bytes().splitlines()) == 1 + 14
    monkeypatch.setenv("FRAMESCOPE_HOME", str(tmp_path / "alone"))
    run_index(footage)
    assert_same_index(found, stored(footage))


def test_faiss_never_shares_a_process_with_another_openmp(footage, tmp_path):
    """Every process notes what it has loaded, while packs are so small that some are made."""
    log = tmp_path / "loaded.txt"
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "def watch(event, arguments):\n"
        "    if event == 'import' and (name := arguments[0].partition('.')[0]) in NAMES:\n"
        f"        print(os.getpid(), name, file=open({str(log)!r}, 'a'), flush=True)\n"
        "NAMES = 'faiss', 'sklearn', 'torch'\n"
        "sys.addaudithook(watch)\n"
        "from workers.search import packs\n"
        "packs.PACK_ROWS = 4\n"
    )
    (footage / "clip.mp4").unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FRAMESCOPE_HOME", str(tmp_path / "other home"))
        run_index(footage)
        write_pt(
            tmp_path / "stills.pt",
            [f"frame_{n}.png" for n in range(5)],
            stored(footage)["stills"][1],
        )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, REPOSITORY)))}
    for arguments in (("import-embeddings", footage, tmp_path, *tiny()), ("map", footage)):
        command = start_command(*arguments, env=environment)
        errors = command.communicate(timeout=600)[1]
        assert command.returncode == 0, errors
    loaded = set(map(tuple, map(str.split, log.read_text().splitlines())))
    assert {name for _, name in loaded} == {"faiss", "sklearn", "torch"}
    assert {name for pid, name in loaded if (pid, "faiss") in loaded} == {"faiss"}


@pytest.mark.parametrize("weights", ["tiny", pytest.param("published", marks=pytest.mark.verify)])
def test_cached_weights_need_no_connection(footage, tmp_path, weights):
    """Every Python process of the commands refuses, and notes, any use of the network."""
    from workers.models.catalog import load_model
    from workers.search.default_models import NEWCOMERS_MODEL

    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    if weights == "published":
        load_model(NEWCOMERS_MODEL)
    else:
        environment["HF_HUB_CACHE"] = str(tmp_path / "hub")
        repo = tmp_path / "hub" / "models--google--siglip2-base-patch16-224"
        shutil.copytree(tiny_siglip2(), repo / "snapshots" / "tiny")
        (repo / "refs").mkdir()
        (repo / "refs" / "main").write_text("tiny")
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
    for arguments in (("index",), ("search", "--text", "a car")):
        command = start_command(*arguments, footage / "stills", "--json", env=environment)
        output, errors = command.communicate(timeout=800)
        assert command.returncode == 0, errors
    assert len(json.loads(output)["hits"]) == 5
    lines = log.read_text().splitlines()
    assert set(lines) == {"watching"}
    assert len(lines) >= 4  # both commands, and their engines
