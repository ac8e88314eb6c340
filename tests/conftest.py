"""Fixtures for every test. Those of one area live in its own conftest or in `tests/support`."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import pytest
import tqdm

import workers  # noqa: F401  (switches telemetry off)
from tests.support import REPOSITORY, SHARED

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
# Exports are slow and keyed by content, so all tests share them.
os.environ.setdefault("FRAMESCOPE_GRAPH_CACHE", str(REPOSITORY / ".cache" / "graphs"))
if "PYTEST_XDIST_WORKER" in os.environ:  # thread pools that share their cores run many times slower
    os.environ.setdefault("FRAMESCOPE_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
# Saving a tiny model would start a thread that never ends, and that looks like a window's leak.
tqdm.tqdm.monitor_interval = 0

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _session_home(tmp_path_factory):
    """Keeps wider-scoped fixtures out of the real home too."""
    os.environ["FRAMESCOPE_HOME"] = str(tmp_path_factory.mktemp("session-home"))


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty FRAMESCOPE_HOME."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("FRAMESCOPE_HOME", str(folder))
    return folder


@pytest.fixture(scope="session")
def data() -> Path:
    """The real footage and labels, which live beside the repository."""
    if not (SHARED / "data").is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"no {SHARED / 'data'}")
    return SHARED / "data"


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capfd):
    """Runs a command in this process. A status other than `expect` fails the test."""
    from guiapp.launch import main

    def run(*arguments, expect=0):
        capfd.readouterr()
        outcome = Outcome(main([str(argument) for argument in arguments]), *capfd.readouterr())
        assert expect is None or outcome.status == expect, outcome.err
        assert "Traceback" not in outcome.err
        return outcome

    return run
