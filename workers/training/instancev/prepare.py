"""Turn iGround annotations, clips and masks into the trainer's metadata."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from workers.core.errors import InputError, UsageError
from workers.core.progress import Notice, Progress, check_cancelled, report
from workers.core.storage import content_key, read_versioned, write_bytes, write_versioned
from workers.training.instancev import flags
from workers.training.instancev.iground import Preparation, convert
from workers.training.instancev.metadata import RowError, json_object, numbered_lines
from workers.training.program import run_program, say
from workers.training.settings import parse_flags

RECORD_VERSION = 1
_CHOSEN = ("too few instances", "too many instances")  # dropped by request, not by a fault


@dataclass
class Prepared:
    rows: int = 0
    instances: int = 0
    from_boxes: int = 0  # instances with no mask image at all
    dropped: dict[str, int] = field(default_factory=dict)
    rebuilt: bool = True

    def __str__(self) -> str:
        reasons = ", ".join(f"{kind}: {count}" for kind, count in self.dropped.items())
        return (
            f"{'Prepared' if self.rebuilt else 'Up to date:'} {self.rows} clips with "
            f"{self.instances} instances, of which {self.from_boxes} fell back to boxes. "
            f"Dropped {sum(self.dropped.values())}{f' ({reasons})' if reasons else ''}."
        )


def prepare(options: Preparation, *, rebuild: bool = False) -> Prepared:
    """Write the metadata, unless it is up to date. A file from elsewhere is never replaced."""
    for folder in (options.clips_dir, options.mask_root_dir):
        if folder is not None and not folder.is_dir():
            raise InputError(f"{folder} is not a folder.")
    output = options.output_metadata
    record = output.with_name(f"{output.name}.inputs")
    known = (read_versioned(record, RECORD_VERSION) or {}).get("outputs", {})
    present = _hash(output) if output.exists() else None
    if present is not None and present not in known:
        raise InputError(
            f"{output} was written or edited by something else, so it is left as it is.",
            "Choose another metadata path; or clear iground_jsonl, to train on that file.",
        )
    inputs = _signature(options)
    if present is not None and known[present]["inputs"] == inputs and not rebuild:
        return Prepared(**known[present]["summary"] | {"rebuilt": False})

    data, summary = _convert_all(options)
    # The record goes first and knows both files, so a kill in between disowns neither.
    outputs = {present: known[present]} if present else {}
    outputs[hashlib.sha256(data).hexdigest()] = {"inputs": inputs, "summary": asdict(summary)}
    write_versioned(record, RECORD_VERSION, {"outputs": outputs})
    write_bytes(output, data)
    return summary


def _convert_all(options: Preparation) -> tuple[bytes, Prepared]:
    lines = list(numbered_lines(options.iground_jsonl))
    summary, rows = Prepared(), []
    dropped = Counter[str]()
    for done, (number, text) in enumerate(lines):
        check_cancelled()
        report(Progress("Preparing", done, len(lines), "rows"))
        place = f"{options.iground_jsonl}, line {number}"
        warnings: list[str] = []
        try:
            row = convert(json_object(text), options, warnings.append)
        except RowError as error:
            dropped[error.kind] += 1
            report(Notice(f"{place}: dropped: {error}.", failed=error.kind not in _CHOSEN))
            continue
        for warning in warnings:
            report(Notice(f"{place}: {warning}."))
        rows.append(row.to_json() + "\n")
        summary.instances += len(row.instances)
        summary.from_boxes += sum(not instance.masks for instance in row.instances)
    summary.rows, summary.dropped = len(rows), dict(dropped)
    if not rows:
        raise InputError(f"{options.iground_jsonl} has no usable row.", str(summary))
    return "".join(rows).encode(), summary


def _hash(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _signature(options: Preparation) -> str:
    """Changes with the settings, the annotations, and any file among the clips and masks."""
    digest = hashlib.sha256()
    visited = set()
    for top in filter(None, (options.clips_dir, options.mask_root_dir)):
        for folder, folders, names in os.walk(top, followlinks=True):
            check_cancelled()
            folders[:] = [] if os.path.realpath(folder) in visited else sorted(folders)
            visited.add(os.path.realpath(folder))
            for name in sorted(names):
                if not name.startswith((options.output_metadata.name, ".")):
                    with suppress(OSError):
                        state = os.stat(os.path.join(folder, name))
                        digest.update(ascii((folder, name, state[6], state.st_mtime_ns)).encode())
    return content_key(asdict(options), _hash(options.iground_jsonl), digest.hexdigest())


def main(arguments: Sequence[str] | None = None) -> None:
    given = vars(parse_flags(flags.PREPARE, arguments, __doc__))
    if not (given["iground_jsonl"] and given["clips_dir"]):
        raise UsageError("Give --iground_jsonl and --clips_dir.")
    rebuild = given.pop("rebuild")
    for key in ("iground_jsonl", "clips_dir", "mask_root_dir", "output_metadata"):
        given[key] = Path(given[key]) if given[key] else None
    given["dataset_base_path"] = Path(given["dataset_base_path"])
    say(str(prepare(Preparation(**given), rebuild=rebuild)))


if __name__ == "__main__":
    run_program(main)
