"""Getting weights from their publishers. What is on disk is used with no network at all."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from workers.core.errors import InputError, StorageError, WeightsError
from workers.core.paths import cache_dir
from workers.core.progress import Notice, Progress, check_cancelled, report
from workers.core.storage import content_key, locked, write_bytes, write_json

_CONNECT_SECONDS = 10
_BLOCK_BYTES = 1 << 20
_REMEDY = "Check the connection and try again, or give local weights."
_SHARD = re.compile(r"-of-(\d+)\.safetensors$")
_SHA_256 = re.compile(r"[0-9a-f]{64}")
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)
_first_release = ContextVar("first release", default=False)


def _hub_folder(repo: str) -> Path:
    from huggingface_hub import constants  # light, unlike its client

    return Path(constants.HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}"


def _file_list(repo: str, revision: str) -> Path:
    """Names the files that we take from this revision, once the hub has listed it."""
    return _hub_folder(repo) / f"framescope-files-{revision}.json"


def cached_snapshot(repo: str) -> Path | None:
    """The repository's folder, if its configuration and weights are all on disk."""
    try:
        revision = (_hub_folder(repo) / "refs" / "main").read_text().strip()
    except OSError:
        return None
    folder = _hub_folder(repo) / "snapshots" / revision
    tensors = [file.name for file in folder.glob("*.safetensors") if file.exists()]
    shards = max((int(found[1]) for name in tensors if (found := _SHARD.search(name))), default=1)
    return folder if len(tensors) >= shards and (folder / "config.json").exists() else None


def fetch_snapshot(repo: str, files: Sequence[str], needs: Sequence[str] = ()) -> Path:
    """A repository of huggingface.co, in the hub's cache, which other tools share.

    Those take only what they use, so a folder that lacks the files in `needs` is completed.
    """
    folder = cached_snapshot(repo)
    if folder is None:
        return _download_snapshot(repo, files)
    if lacking := _lacking(repo, folder, needs):
        try:
            return _download_snapshot(repo, files)
        except WeightsError as error:  # a model that cannot do without them says so itself
            report(Notice(f"The copy of {repo} on disk lacks {lacking[0]}. {error.message}"))
    return folder


def _lacking(repo: str, folder: Path, needs: Sequence[str]) -> list[str]:
    try:
        needs = json.loads(_file_list(repo, folder.name).read_bytes())
    except (OSError, ValueError):
        in_config = b'"pretrained_cfg"' in (folder / "config.json").read_bytes()  # as timm has it
        if not in_config and not (folder / "processor_config.json").exists():
            needs = ["preprocessor_config.json", *needs]
    return [name for name in needs if not (folder / name).exists()]


def _download_snapshot(repo: str, patterns: Sequence[str]) -> Path:
    report(Progress(f"Looking up {repo}"))
    import huggingface_hub
    from huggingface_hub.utils import disable_progress_bars

    if "HF_HUB_DISABLE_PROGRESS_BARS" not in os.environ:
        disable_progress_bars()
    try:
        listing = huggingface_hub.model_info(repo, files_metadata=True, timeout=_CONNECT_SECONDS)
    except Exception as error:
        raise _hub_failure(repo, error) from error
    sizes = {
        file.rfilename: file.size or 0
        for file in listing.siblings or ()
        if "/" not in file.rfilename and any(fnmatch(file.rfilename, p) for p in patterns)
    }
    if not any(name.endswith(".safetensors") for name in sizes):
        raise WeightsError(f"{repo} has no .safetensors weights.", "Give local weights.")
    try:
        write_json(_file_list(repo, str(listing.sha)), sorted(sizes))
    except StorageError as error:
        raise _hub_failure(repo, error.__cause__ or error) from error
    outcome: list[Path | Exception] = []

    def download() -> None:
        try:
            outcome.append(Path(huggingface_hub.snapshot_download(repo, allow_patterns=[*sizes])))
        except Exception as error:
            outcome.append(error)

    # The client offers no cancellation, so it runs in a thread that may be left behind.
    thread = threading.Thread(target=download, daemon=True)
    thread.start()
    while thread.is_alive():
        check_cancelled()
        done, total = _bytes_in(_hub_folder(repo) / "blobs"), sum(sizes.values())
        report(Progress(f"Downloading {repo}", min(done, total) / 1e6, total / 1e6, "MB"))
        thread.join(0.3)
    if isinstance(outcome[0], Exception):
        raise _hub_failure(repo, outcome[0]) from outcome[0]
    # Cut off from the network, the client returns whatever it has.
    if missing := [name for name in sizes if not (outcome[0] / name).exists()]:
        raise WeightsError(f"The download of {repo} stopped before {missing[0]}.", _REMEDY)
    return outcome[0]


def _bytes_in(folder: Path) -> int:
    with suppress(OSError):
        return sum(file.stat().st_size for file in folder.iterdir())
    return 0


def _hub_failure(repo: str, error: BaseException) -> WeightsError:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):  # it only says that nothing is cached
        error = error.__cause__ or error
    log_in = "log in with `hf auth login`, or set HF_TOKEN"
    unknown = errors.RepositoryNotFoundError, errors.HFValidationError
    if isinstance(error, errors.GatedRepoError):
        cause, remedy = "it is gated", f"Ask for access on its page, and {log_in}."
    elif _status(error) == 401 and "Invalid credentials" in str(error):
        cause, remedy = "the hub refused your token", f"Make a new one, and {log_in}."
    elif _status(error) == 401 or isinstance(error, unknown):  # 401 hides which models are private
        cause, remedy = "there is no such model", f"Check the id. If it is private, {log_in}."
    elif isinstance(error, errors.OfflineModeIsEnabled):
        cause, remedy = "HF_HUB_OFFLINE is set", "Unset it, or give local weights."
    else:
        return _failure(repo, error)
    return WeightsError(f"Cannot download {repo}: {cause}.", remedy)


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", getattr(error, "code", None))


def _failure(what: str, error: BaseException) -> WeightsError:
    remedy = _REMEDY
    if status := _status(error):
        cause, remedy = f"the server answered {status}", "Try again later, or give local weights."
        if status in (401, 403, 407):
            cause = f"access was refused ({status})"
            remedy = "Check your token's rights and any proxy, or give local weights."
        elif status in (404, 410):
            cause, remedy = f"it is not there ({status})", "Give local weights."
    elif isinstance(error, OSError) and error.errno in _DISK_ERRORS:
        cause = f"it cannot be saved ({error.strerror})"
        remedy = "HF_HOME and TORCH_HOME move the downloads to another folder."
    else:
        inner = reason if isinstance(reason := getattr(error, "reason", None), OSError) else error
        words = getattr(inner, "strerror", None) or str(reason or inner) or type(inner).__name__
        cause = re.sub(r"\[Errno -?\d+\] ", "", words.splitlines()[0])
    return WeightsError(f"Cannot download {what}: {cause.rstrip('.')}.", remedy)


def url_cache_path(url: str) -> Path:
    """Beside torch.hub's downloads, so that weights fetched by torchvision or kornia count."""
    caches = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"))
    home = Path(os.environ.get("TORCH_HOME") or caches / "torch").expanduser()
    return home / "hub" / "checkpoints" / url.rpartition("/")[2].partition("?")[0]


def fetch_url(url: str) -> Path:
    """A publisher's file. A download that was cut off continues where it stopped."""
    target = url_cache_path(url)
    if target.exists():
        return target
    import http.client

    with locked(target.with_name(f"{target.name}.lock"), target.name, timeout=3600):
        if not target.exists():
            partial = target.with_name(f"{target.name}.part")
            try:
                _continue_download(url, partial)
            except (OSError, http.client.HTTPException) as error:
                if getattr(error, "code", None) == 416:  # what we hold is not part of this file
                    partial.unlink()
                raise _failure(url, error) from error
            partial.replace(target)
    return target


def _continue_download(url: str, partial: Path) -> None:
    import urllib.request

    stage = f"Downloading {partial.stem}"
    report(Progress(stage))
    done = partial.stat().st_size if partial.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={done}-"} if done else {})
    with urllib.request.urlopen(request, timeout=_CONNECT_SECONDS) as response:
        done = done if response.status == 206 else 0
        length = response.headers.get("Content-Length")
        total = done + int(length) if length else 0
        reported = 0.0
        with partial.open("ab" if done else "wb") as file:
            while block := response.read1(_BLOCK_BYTES):
                done += file.write(block)
                check_cancelled()
                if time.monotonic() - reported > 0.2:
                    reported = time.monotonic()
                    report(Progress(stage, done / 1e6, total / 1e6, "MB"))
    if done < total:
        raise ConnectionError(f"the connection ended after {done:,} of {total:,} bytes")


def fingerprint(*paths: Path) -> str:
    """A hash of files' content; of a folder, its own visible files. Remembered per file state."""
    try:
        files = [
            file
            for path in paths
            for file in (sorted(path.iterdir()) if path.is_dir() else [path])
            if file == path or (file.is_file() and _shapes_results(file))
        ]
        return content_key([_file_hash(file) for file in files])
    except OSError as error:
        raise WeightsError(f"Cannot read {error.filename}: {error.strerror}.") from error


@contextmanager
def first_release_fingerprints() -> Iterator[None]:
    """Within it, a link to a file with a hash for a name counts as that hash, whichever it is."""
    token = _first_release.set(True)
    try:
        yield
    finally:
        _first_release.reset(token)


def _shapes_results(file: Path) -> bool:
    """Notes, and second copies of the weights that other tools fetch, must not alter a hash."""
    if file.name.startswith(".") or file.suffix in (".md", ".h5", ".msgpack"):
        return False
    return file.suffix != ".bin" or not any(file.parent.glob("*.safetensors"))


def _file_hash(file: Path) -> str:
    state = file.stat()
    if _first_release.get() and file.is_symlink() and _SHA_256.fullmatch(file.resolve().name):
        return file.resolve().name
    key = content_key(file.resolve(), state.st_size, state.st_mtime_ns, state.st_ctime_ns)
    note = cache_dir() / "hashes" / key
    with suppress(OSError, ValueError):
        if _SHA_256.fullmatch(digest := note.read_text()):
            return digest
    if file.is_symlink():
        # A repository's blobs are named by this very hash. They may link on, to a Xet hash.
        blob = file.readlink()
        if blob.parent.name == "blobs" and _SHA_256.fullmatch(blob.name):
            return blob.name
    with file.open("rb") as opened:
        digest = hashlib.file_digest(opened, "sha256").hexdigest()
    if state.st_size > _BLOCK_BYTES:
        with suppress(StorageError):
            write_bytes(note, digest.encode(), durable=False)
    return digest


def names_beside(model: Any, path: Path) -> tuple[str, ...]:
    """The files beside `path` that hold weights which were not loaded into the ONNX `model`."""
    tensors = (*model.graph.initializer, *(a.t for n in model.graph.node for a in n.attribute))
    names = {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{path} names weights outside its own folder: {name}.")
    return tuple(sorted(names))
