"""The oldest release of each library that `pyproject.toml` allows, in front of this environment.

PyTorch stays as it is installed here: another copy of it would take gigabytes.
"""

import os
import sys
import tempfile

import pytest

from tests.support import REPOSITORY
from tests.test_install import run

pytestmark = pytest.mark.verify

# Between them, these use every library, and export each network whose code we reach into.
TESTS = (
    "tests/test_cold.py",
    "tests/graph/test_fp16_presets.py",
    "tests/media/test_formats.py",
    "tests/media/test_video.py",
    "tests/training/test_layouts.py",
    "tests/e2e/test_window.py::test_every_panel_loads_and_no_two_live_shortcuts_clash",
)


def test_the_oldest_libraries_that_we_allow_work(tmp_path):
    (left_out := tmp_path / "left-out.txt").write_text("torch\ntorchvision\n")
    with tempfile.TemporaryDirectory() as folder:
        run(
            *(sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable),
            *("--resolution", "lowest-direct", "--only-binary", ":all:", "--no-cache"),
            *("--excludes", left_out, "--target", folder, "-r", REPOSITORY / "pyproject.toml"),
        )
        paths = {"PYTHONPATH": folder, "FRAMESCOPE_GRAPH_CACHE": str(tmp_path / "graphs")}
        run(
            *(sys.executable, "-m", "pytest", "-q", "-x", "--tb=short", "-m", "", *TESTS),
            # A library here may name a plugin that its older self lacks.
            *("--disable-plugin-autoload", "-p", "pytestqt.plugin", "-p", "pytest_timeout"),
            cwd=REPOSITORY,
            env=os.environ | paths,
        )
