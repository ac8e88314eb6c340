import itertools
import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import psutil
import pytest

from tests.support.comparing import colour_folder, colour_frames, finish, until
from tests.support.media import write_video
from workers.compare import saved
from workers.compare.gate import Gate
from workers.compare.journal import PICTURED
from workers.compare.plan import Contender, Plan
from workers.compare.saved import Status
from workers.compare.summary import failures, summarise, worst_frames
from workers.compare.sweep import ResumeRequest, SweepRequest, resume, sweep
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.client import Engine
from workers.media.inputs import resolve_input
from workers.rpc.child import child_environment


def request(card, footage, *engines):
    model = ModelSpec("segment", str(card))
    specs = map(EngineSpec.parse, ("onnxruntime", *engines))
    contenders = tuple(Contender(model, spec) for spec in specs)
    return SweepRequest(Plan("segment", contenders, tuple(resolve_input(footage)[0])))


@pytest.fixture
def calls(monkeypatch):
    """The engine, start and end of each prediction."""
    made, send = [], Engine.send

    def noted(engine, request):
        began = time.monotonic()
        reply = send(engine, request)
        made.append((engine, began, time.monotonic()))
        return reply

    monkeypatch.setattr(Engine, "send", noted)
    return made


def test_a_sweep_finds_the_bad_frames(card, wrong_in_the_dark, nan_in_the_dark, tmp_path, calls):
    dark = [5, *range(20, 32)]
    write_video(tmp_path / "clip.mp4", colour_frames(40, dark))
    files = (f"onnxruntime={file}" for file in (wrong_in_the_dark, nan_in_the_dark))
    found = finish(sweep(request(card, tmp_path / "clip.mp4", *files)))
    _, wrong, nan = summarise(found)

    assert found.entry.finished
    assert sorted(worst_frames(found, 1)[:13]) == dark
    assert (wrong.stretch.first, wrong.stretch.last) == (20, 31)
    assert wrong.mean == pytest.approx(27 / 40, abs=0.02)
    assert {group.name for group in wrong.by_class} == {"background", "green <b>thing</b>", "blue"}
    assert (nan.mean, nan.frames["failed"], nan.frames["judged"]) == (1, 13, 27)
    assert "NaN" in found.detail(5, 2)
    assert list(worst_frames(found, 2)[:13]) == dark
    assert failures(found, Gate(0.5)) == [f"{nan.label} failed on 13 of 40 frames."]

    assert all(a[2] <= b[1] for a, b in itertools.pairwise(calls)), "never two at once"
    assert sum(engine is calls[0][0] for engine, *_ in calls) == 41, "one run warms up"
    assert wrong.state.build_ms > 0 and wrong.state.peak_memory > 1e7
    assert 0 < wrong.timing["inference"].median_ms < wrong.median_ms <= wrong.p95_ms

    assert all(found.result(n, e) for n in worst_frames(found, 1)[:PICTURED] for e in (0, 1))
    assert len(list(found.entry.folder.glob("results/*"))) <= 2 * PICTURED * 3
    source = found.plan.sets[0].source
    indices, values = saved.frame_agreement([source])[source.fingerprint]
    assert list(indices[values < 0.5]) == dark


def test_a_cancelled_sweep_continues(card, wrong_in_the_dark, tmp_path, calls):
    asked = request(card, colour_folder(tmp_path, 40, [1, 39]), f"onnxruntime={wrong_in_the_dark}")
    others = set(psutil.Process().children())
    with closing(sweep(asked)) as events:
        stopped = until(events, 2)
        with closing(sweep(asked)) as rival:
            busy = until(rival, 1).folder
        assert busy != stopped.folder, "a sweep that is still running is not continued"
        saved.delete_comparison(busy)
    assert set(psutil.Process().children()) <= others
    kept = saved.open_comparison(stopped.folder)
    assert (kept.status[:, 1] == Status.JUDGED).sum() == stopped.done < 40
    assert "still to run" in failures(kept, Gate())[0]

    with (stopped.folder / saved.JOURNAL).open("ab") as journal:
        journal.write(b'{"sample":39,"ti')
    calls.clear()
    found = finish(sweep(asked))
    assert (found.entry.folder, found.entry.finished) == (stopped.folder, True)
    assert len(calls) == 2 * (40 - stopped.done + 1)
    assert sorted(worst_frames(found, 1)[:2]) == [1, 39]
    assert finish(sweep(asked)).entry.folder != stopped.folder, "a finished one is never reused"


@pytest.mark.parametrize("victim", [pytest.param(0, marks=pytest.mark.verify), 1])
def test_the_others_finish_when_an_engine_dies(card, tmp_path, calls, victim):
    events = sweep(request(card, colour_folder(tmp_path, 40), "onnxruntime", "onnxruntime"))
    done = until(events, 2).done
    os.kill(list(dict.fromkeys(engine for engine, *_ in calls))[victim].pid, signal.SIGKILL)
    found = finish(events)
    engines = summarise(found)
    assert [bool(engine.state.error) for engine in engines] == [n == victim for n in range(3)]
    assert engines[victim].frames["judged"] == done
    assert np.isfinite(found.times[:, 2]).all()
    assert engines[2].frames["judged"] == (40 if victim else done)
    assert failures(found, Gate(0.1)) and not found.entry.finished

    found = finish(resume(ResumeRequest(found.entry.folder)))
    assert (found.status == Status.JUDGED).all()
    assert not failures(found, Gate(1, 1))
    assert sum(group.count for group in summarise(found)[2].by_class) == 3 * 40


@pytest.mark.parametrize("tries", [2, pytest.param(100, marks=pytest.mark.verify)])
def test_sigkill_loses_no_finished_frame(card, tmp_path, tries):
    """A fork of a warm process is killed at a random moment; the next one continues its sweep."""
    footage = colour_folder(tmp_path / "frames", 12 * tries, dark=range(0, 12 * tries, 7))
    script = "from tests.compare.killed import main; main()"
    command = [sys.executable, "-P", "-c", script, str(card), str(footage), str(tries)]
    subprocess.run(command, env=child_environment(), check=True)
    (entry,) = saved.list_entries()
    assert entry.finished and (saved.Comparison(entry).status == Status.JUDGED).all()
    assert not list(entry.folder.glob("*.damaged-*"))
