"""What can be asked of the machine that trains."""

from __future__ import annotations

import importlib.util
import io
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from workers.core.errors import FramescopeError, StorageError, UsageError
from workers.rpc.serve import host_server
from workers.training.node import processes
from workers.training.node.files import (
    find_files,
    list_files,
    locate_files,
    next_lightning_folder,
    trainer_folders,
)
from workers.training.node.folder import (
    RUN,
    STATUS,
    STOP,
    USAGE,
    attempt_folders,
    is_complete,
    list_checkpoints,
    read_record,
    write_record,
)
from workers.training.node.usage import list_gpus

_HEARTBEAT_SECONDS = 60
_START_SECONDS = 60
_CLOCK_SECONDS = 2  # file times can be this coarse
_SUPERVISOR = (
    "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; "
    "from workers.training.node.supervisor import main; main(sys.argv[2])"
)


def survey(modules: list[str]) -> dict[str, Any]:
    """The machine and its interpreter."""
    return {
        "python": sys.executable,
        "version": list(sys.version_info[:2]),
        "missing": [name for name in modules if importlib.util.find_spec(name) is None],
    }


def examine(path: str, base: str = "") -> dict[str, Any]:
    """A path, taken from `base` if it is relative."""
    path = os.path.abspath(os.path.join(base, os.path.expanduser(path)))
    existing = path
    while not os.path.exists(existing) and existing != os.path.dirname(existing):
        existing = os.path.dirname(existing)
    return {
        "path": path,
        "kind": "folder" if os.path.isdir(path) else "file" if os.path.exists(path) else "",
        "complete": is_complete(path),
        "stamp": [os.path.getsize(existing), os.path.getmtime(existing)],
        "writable": os.path.isdir(existing) and os.access(existing, os.W_OK),
        "free": shutil.disk_usage(existing).free,
    }


def which(program: str, base: str) -> str:
    """A program's full path, or empty."""
    program = os.path.expanduser(program)
    if os.path.dirname(program):
        program = os.path.join(base, program)
    found = shutil.which(program)
    return os.path.abspath(found) if found else ""


def _state(folder: str, status: dict[str, Any]) -> str:
    if status.get("state", "running") != "running":
        return status["state"]
    supervisor = status.get("supervisor") or {}
    if supervisor.get("host", socket.gethostname()) != socket.gethostname():
        # Another machine shares this folder: only its heartbeat tells.
        beat = max(read_record(folder, USAGE).get("time", 0), *status["starts"])
        return "running" if time.time() - beat < _HEARTBEAT_SECONDS else "lost"
    return "running" if processes.is_alive(supervisor) else "lost"


def _status(folder: str) -> dict[str, Any]:
    status = read_record(folder, STATUS)
    state = _state(folder, status)
    if state == "lost":  # unless it recorded its end and left, just after the first reading
        status = read_record(folder, STATUS)
        state = _state(folder, status)
    return {**status, "state": state}


def look(folder: str, attached: bool = False, also: Sequence[str] = ()) -> dict[str, Any]:
    """A run as it is now. `files` lists [path, size, modified] of its metrics and samples."""
    record = {} if attached else read_record(folder, RUN)
    status = {} if attached else _status(folder)
    single = attached and os.path.isfile(folder)
    folders = [] if single else list(dict.fromkeys([folder, *record.get("watch", []), *also]))
    searched = folders + trainer_folders(folder, record, status.get("log_offset", 0))
    paths = [folder] if single else [p for top in searched for p in find_files(top, top == folder)]
    files, begun = [], status.get("starts", [0])[0]
    for path in sorted(set(paths)):
        with suppress(OSError):
            state = os.stat(path)
            # A watched folder may hold the metrics of other, earlier runs.
            own = single or path.startswith(os.path.join(folder, ""))
            if own or state.st_mtime >= begun - _CLOCK_SECONDS:
                files.append([path, state.st_size, state.st_mtime])
    return {
        "now": time.time(),
        "exists": os.path.exists(folder),
        "run": record,
        "status": status,
        "usage": read_record(folder, USAGE) if status.get("state") == "running" else {},
        "checkpoints": list_checkpoints(folders, status.get("starts", [])),
        "attempts": max(len(status.get("starts", [])), *attempt_folders(folder)),
        "files": files,
    }


def read(path: str, offset: int, size: int) -> bytes:
    """A part of a file, compressed."""
    with open(path, "rb") as file:
        file.seek(offset)
        return zlib.compress(file.read(size), 1)


def unpack(archive: bytes, folder: str, replace: bool = False) -> None:
    """The folder appears whole, or not at all."""
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    partial = tempfile.mkdtemp(prefix=".partial-", dir=os.path.dirname(folder))
    zipfile.ZipFile(io.BytesIO(archive)).extractall(partial)
    if replace:
        shutil.rmtree(folder, ignore_errors=True)
    try:
        os.rename(partial, folder)
    except OSError:  # another link was first
        shutil.rmtree(partial)


def launch(folder: str, record: dict[str, Any], afresh: bool, code_root: str) -> None:
    """Start the supervisor, and return once it has recorded itself."""
    read_record(folder, RUN)  # refuses a newer format
    before = _status(folder)
    if before["state"] == "running" or (before.get("id") and processes.tree(None, before["id"])):
        raise UsageError(f"A run is still at work in {folder}.", "Stop it first.")
    os.makedirs(folder, exist_ok=True)
    if afresh:
        _set_checkpoints_aside(folder)
    with suppress(FileNotFoundError):
        os.unlink(os.path.join(folder, STOP))
    write_record(folder, RUN, record)
    detached = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    detached |= getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    starter = subprocess.Popen(
        [sys.executable, "-c", _SUPERVISOR, code_root, folder],
        env={key: value for key, value in os.environ.items() if key != processes.TAG},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=detached,
    )
    deadline = time.monotonic() + _START_SECONDS
    while read_record(folder, STATUS).get("id") != record["id"]:
        if starter.poll() or time.monotonic() > deadline:
            raise StorageError(
                f"The supervisor did not start in {folder}.",
                "Check the free space. On a system without /proc, install psutil.",
            )
        time.sleep(0.02)
    if hasattr(os, "fork"):
        starter.wait()


def _set_checkpoints_aside(folder: str) -> None:
    """A fresh start must neither overwrite the old checkpoints nor resume from them later."""
    kept = os.path.join(folder, time.strftime("earlier-%Y%m%d-%H%M%S"))
    while os.path.exists(kept):
        kept += "+"
    for checkpoint in list_checkpoints([folder], []):
        place = os.path.relpath(os.path.dirname(checkpoint["path"]), folder)
        aside = os.path.normpath(os.path.join(kept, place))
        os.makedirs(aside, exist_ok=True)
        for path in (checkpoint["path"], os.path.splitext(checkpoint["path"])[0] + ".state"):
            if os.path.exists(path):
                shutil.move(path, aside)


def request_stop(folder: str) -> bool:
    """Ask for a stop. True once the tree is gone and the state is recorded: ask until then."""
    status = _status(folder)
    if status["state"] == "running":
        try:
            with open(os.path.join(folder, STOP), "a"):
                pass
        except OSError:  # a full disk
            if not processes.is_alive(status["supervisor"]):
                raise
            os.kill(status["supervisor"]["pid"], signal.SIGTERM)
        return False
    if status["state"] == "lost" and status.get("id"):  # its work may have outlived it
        if not processes.end_tree(lambda: processes.tree(None, status["id"])):
            raise FramescopeError(f"Some processes of the run in {folder} outlived SIGKILL.")
        write_record(folder, STATUS, {**status, "state": "stopped", "ended": time.time()})
    return True


OPERATIONS: dict[str, Any] = {
    operation.__name__: operation
    for operation in (
        *(survey, list_gpus, examine, which, next_lightning_folder, list_files, locate_files),
        *(look, read, unpack, launch, request_stop),
    )
}


def main() -> None:
    host_server().run(OPERATIONS)
