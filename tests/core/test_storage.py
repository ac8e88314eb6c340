import errno
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import REPOSITORY
from workers.core import storage
from workers.core.errors import NewerFormatError, StorageError
from workers.core.partial_files import partial_name
from workers.core.progress import listening


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "a.json"
    path.write_text("old")
    with (
        pytest.raises(StorageError, match="disk space") as caught,
        storage.atomic_path(path) as new,
    ):
        new.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert str(path) in caught.value.message
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]


def test_a_write_clears_what_dead_writers_left_and_nothing_else(tmp_path):
    killed = """
import os, pathlib, sys
from workers.core.storage import atomic_path
with atomic_path(pathlib.Path(sys.argv[1])) as new:
    new.write_text("half")
    os._exit(0)
"""
    subprocess.run([sys.executable, "-c", killed, tmp_path / "a.json"], cwd=REPOSITORY, check=True)
    assert len(list(tmp_path.iterdir())) == 1
    elsewhere = [tmp_path / f".partial-{digit * 12}-00000000-1.json" for digit in "ab"]
    running, notes = partial_name(tmp_path / "c.json"), tmp_path / ".partial-notes.txt"
    for file in (*elsewhere, running, notes):
        file.write_text("half")
        os.utime(file, None if file == elsewhere[0] else (0, 0))
    storage.write_bytes(tmp_path / "b.json", b"whole")
    assert set(tmp_path.iterdir()) == {tmp_path / "b.json", elsewhere[0], running, notes}


@pytest.mark.parametrize(("refusals", "kept"), [(3, "new"), (99, "old")])
def test_a_file_that_windows_has_open_is_tried_again(tmp_path, monkeypatch, refusals, kept):
    waits, replace = [], Path.replace

    def refuse(source, target):
        if len(waits) < refusals:
            error = PermissionError(errno.EACCES, "It is being used by another process")
            error.winerror = 32
            raise error
        return replace(source, target)

    (path := tmp_path / "a.json").write_text("old")
    monkeypatch.setattr(Path, "replace", refuse)
    monkeypatch.setattr(storage, "time", SimpleNamespace(sleep=waits.append))
    with pytest.raises(StorageError, match="being used") if kept == "old" else nullcontext():
        storage.write_bytes(path, b"new")
    assert [file.read_text() for file in tmp_path.iterdir()] == [kept]


@pytest.mark.parametrize("content", [b"", b'{"version": 1, "a', b"[1]", b"\xff\x00", b"[" * 99999])
def test_damaged_data_is_set_aside_and_reported(content, tmp_path):
    (path := tmp_path / "a.json").write_bytes(content)
    notices = []
    with listening(notices.append):
        assert storage.read_versioned(path, 1) is None
    (kept,) = tmp_path.iterdir()
    assert kept != path and kept.read_bytes() == content
    assert kept.name in notices[0].text


def test_newer_data_is_refused_untouched(tmp_path):
    storage.write_versioned(path := tmp_path / "a.json", 2, {"a": 1})
    with pytest.raises(NewerFormatError):
        storage.read_versioned(path, 1)
    assert storage.read_versioned(path, 2) == {"version": 2, "a": 1}


def test_the_wait_for_a_lock_ends(tmp_path):
    lock = tmp_path / "lock"
    with (
        storage.locked(lock, "the index"),
        pytest.raises(StorageError, match="still using the index"),
        storage.locked(lock, "the index", timeout=0),
    ):
        pass
