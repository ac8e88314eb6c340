"""Finds a command's module, runs it, and turns errors into messages and exit statuses."""

from __future__ import annotations

import importlib
import logging
import sys
from collections.abc import Sequence

from workers import __version__
from workers.core.errors import CancelledError, InternalError, explain
from workers.tasks import task_commands

# Command: its module, and a line of help. A module has `app = typer.Typer()`,
# and is imported only when one of its commands runs.
COMMANDS = {
    "ls": (".library", "List the videos and frame folders in a folder"),
    "frame": (".library", "Save exact frames as PNG"),
    "levels": (".library", "Show or set the scale of thermal and depth images"),
    "index": (".search", "Embed a folder's frames, so that it can be searched"),
    "search": (".search", "Find frames by text or by image"),
    "clip": (".clips", "Save exact frames as a video, with or without overlays"),
    "bookmarks": (".bookmarks", "Keep frames and ranges, with tags and notes"),
    "map": (".collection", "Project an index to 2-D; list near-duplicates and outliers"),
    "embed": (".embeddings", "Write per-video .pt files of embeddings"),
    "import-embeddings": (".embeddings", "Make per-video .pt files searchable"),
    **task_commands(),
    "card": (".cards", "Draft or check a model card for an ONNX file"),
    "compare": (".compare", "Find the frames on which engines disagree"),
    "comparisons": (".compare", "List, continue or report on the saved comparisons"),
    "trace": (".trace", "Name the nodes that cause a disagreement, and the remedy"),
    "optimize": (".optimize", "Find the fastest file that meets a target agreement"),
    "mend": (".optimize", "Make one variant, or another tool's int8 file, meet a target"),
    "variants": (".graphs", "List or delete the variants that optimize and mend have saved"),
    "export": (".graphs", "Write a variant's ONNX"),
    "run": (".graphs", "Save a graph's own outputs"),
    "models": (".graphs", "List the presets and your fine-tuned models"),
    "engines": (".engines", "List or self-test the runtimes"),
    "hosts": (".engines", "Name other interpreters and ssh machines"),
    "train": (".train", "Start, watch, stop and resume training runs"),
    "cache": (".cache", "Show, cap or clear the caches"),
}


def usage() -> str:
    commands = "\n".join(f"  {name:<19}{text}" for name, (_, text) in COMMANDS.items())
    return (
        f"Framescope {__version__}\n\n"
        "  framescope [FOLDER]            open the window\n"
        "  framescope --demo              open it on sample photographs\n"
        "  framescope COMMAND --help      explain a command\n\n"
        f"Commands:\n{commands}\n\n"
        "Exit status: 0 done, 1 a check or some input failed, 2 bad usage or unusable input."
    )


def main(arguments: Sequence[str]) -> int:
    """Run `arguments`, whose first item is a key of `COMMANDS`."""
    import typer

    from workers.core.caches import trim_now_and_then
    from workers.core.logs import start_logging

    start_logging()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # file names need not be valid text
    try:
        module = importlib.import_module(COMMANDS[arguments[0]][0], __package__)
        module.app.rich_markup_mode = None
        typer.main.get_group(module.app).main(list(arguments), prog_name="framescope")
    except SystemExit as end:
        return end.code if isinstance(end.code, int) else int(end.code is not None)
    except KeyboardInterrupt:
        return CancelledError.exit_status
    except Exception as error:
        known = explain(error)
        logging.getLogger(__name__).error("%s", known, exc_info=type(known) is InternalError)
        print(f"framescope: {known}", file=sys.stderr)
        return known.exit_status
    finally:
        trim_now_and_then()
    return 0
