"""`python -m tests.release.record NEW_FOLDER` records a sample that `COMMANDS` names."""

import contextlib
import io
import json
import os
import sys
import tempfile
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

from tests.conftest import Outcome
from tests.release.keys import fingerprints
from tests.release.shapes import COMMANDS, shapes
from tests.release.usage import usage


def cli(*arguments):
    main = entry_points(group="console_scripts")["framescope"].load()
    with contextlib.redirect_stdout(io.StringIO()) as out:
        status = main(list(arguments))
    assert status == 0, arguments
    return Outcome(status, out.getvalue(), "")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir()
    parts = {
        "usage": partial(usage, cli),
        "fingerprints": fingerprints,
        "shapes": partial(shapes, cli, COMMANDS[folder.name]),
    }
    for name, observe in parts.items():
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            os.environ["FRAMESCOPE_HOME"] = f"{scratch}/home"
            text = json.dumps(observe(), indent=1)
        one_line_lists = text.replace("[\n   ", "[").replace(",\n   ", ", ").replace("\n  ]", "]")
        (folder / f"{name}.json").write_text(one_line_lists + "\n", "utf-8")
