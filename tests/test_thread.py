import threading

import pytest

from workers.core.errors import InputError
from workers.core.progress import Progress, report
from workers.thread import WorkerThread


@pytest.fixture
def worker(qapp):
    worker = WorkerThread("test", newest_wins=True)
    yield worker
    worker.close()


def test_the_newest_request_wins_and_callbacks_run_in_the_gui_thread(worker, qtbot):
    began, go, done, ended = threading.Event(), threading.Event(), [], []

    def note(value):
        done.append((value, threading.current_thread() is threading.main_thread()))

    worker.submit(lambda: (began.set(), go.wait(), 0)[-1], note)
    began.wait()
    for number in (1, 2, 3):
        worker.submit(lambda n=number: n, note, on_end=lambda n=number: ended.append(n))
    go.set()
    qtbot.waitUntil(lambda: not worker.busy)
    assert done == [(0, True), (3, True)] and ended == [1, 2, 3]


def test_events_then_the_error_arrive(worker, qtbot):
    def job():
        report(Progress("deep"))
        yield "event"
        raise InputError("bad")

    seen = []
    worker.submit(job, on_event=seen.append, on_error=lambda error: seen.append(str(error)))
    qtbot.waitUntil(lambda: not worker.busy)
    assert seen == [Progress("deep"), "event", "bad"]


def test_cancelling_closes_the_job(worker, qtbot):
    closed, seen = [], []

    def job():
        try:
            while True:
                yield threading.Event().wait(0.01)
        finally:
            closed.append(True)

    task = worker.submit(job, seen.append, on_event=lambda _: task.cancel())
    qtbot.waitUntil(lambda: not worker.busy)
    assert closed == [True] and seen == []
