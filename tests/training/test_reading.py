import io
import json
import math
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from tqdm import tqdm

from tests.training.helpers import parse, points
from workers.training import runs
from workers.training.machines import Machine
from workers.training.reading import log_text
from workers.training.reading.formats import Events, JsonLines
from workers.training.reading.log_metrics import LogMetrics
from workers.training.reading.series import DRAWN_POINTS, Metrics, smoothed
from workers.training.reading.table import Csv
from workers.training.reading.watcher import Watcher


def events(*scalars, as_tensors=False):
    buffer = io.BytesIO()
    for step, tag, number in scalars:
        event = Event(step=step, wall_time=step / 2)
        value = event.summary.value.add(tag=tag)
        if as_tensors:
            value.tensor.dtype, value.tensor.tensor_content = 1, struct.pack("<f", number)
        else:
            value.simple_value = number
        RecordWriter(buffer).write(event.SerializeToString())
    return buffer.getvalue()


def watch(path):
    return Watcher(runs.attach(str(path)), Machine())


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("loss=0.12\nloss=1e-3, lr=.5", {"loss": [(1, 0.12), (2, 0.001)], "lr": [(2, 0.5)]}),
        ("{'loss': 0.12, 'epoch': 1.0}", {"loss": [(1, 0.12)], "epoch": [(1, 1)]}),
        ("{'loss': '0.5', 'step': 40}", {"loss": [(40, 0.5)]}),
        ('{"global_step": 7, "train/loss": 2}', {"train/loss": [(7, 2)]}),
        ("12:30:01 INFO Step 20/100 - loss: tensor(0.25)", {"loss": [(20, 0.25)]}),
        ("\x1b[32mloss\x1b[0m=\x1b[1m0.5\x1b[0m.", {"loss": [(1, 0.5)]}),
        ("batch_size=8 lr=0.1 loss_scale=128 max_steps=10 accumulate=4", {}),
        ("task=detect, save=True, cache=False, device=None, iou=0.7, pos_iou_thr=0.5", {}),
        (" Average Precision  (AP) @[ IoU=0.50      | area=   all | maxDets=100 ] = 0.3", {}),
        ("val mAP=0.25", {"mAP": [(1, 0.25)]}),
        ("Loading: 100%|##| 2/2 [00:01<00:00]\nloss=3\nloss=2", {"loss": [(1, 3), (2, 2)]}),
        (
            "| 9/9 [00:01]\n| 0/2 [00:00]\r\x1b[A{'eval_loss': 4}\n| 9/9 [00:01]\n| 2/2 [00:00]",
            {"eval_loss": [(9, 4)]},
        ),
        (
            "Epoch 1 step 2/2 loss=3\nEpoch 2 step 1/2 loss=2\nval_loss=5",
            {"loss": [(2, 3), (3, 2)], "val_loss": [(3, 5)]},
        ),
    ],
)
def test_metrics_in_a_log(log, expected):
    for piece in (1, 1000):
        assert points(parse(LogMetrics, log, piece)) == expected


def test_real_tqdm_bars_count_on_through_the_epochs():
    log = io.StringIO()
    for epoch in range(2):
        with tqdm(total=3, file=log, mininterval=0, desc=f"Epoch {epoch}") as bar:
            for step in range(3):
                bar.set_postfix(loss=6 - 3 * epoch - step, refresh=False)
                bar.update()
        for _ in tqdm(range(7), "Validating", file=log, mininterval=0):
            pass
    metrics = parse(LogMetrics, log.getvalue(), 7)
    assert points(metrics) == {"loss": [(step, 7 - step) for step in range(1, 7)]}
    assert (metrics.step, metrics.total, list(metrics.restarts)) == (6, 6, [])


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (LogMetrics, "step {0} loss={1}\n"),
        (JsonLines, '{{"step": {0}, "loss": {1}}}\n'),
        (Csv, "{0},loss,{1}\r\n"),
    ],
)
def test_a_step_that_goes_back_marks_a_restart_and_sets_the_rest_apart(kind, text):
    told = [(1, 9), (2, 8), (3, 7), (4, 6), (3, 5), (4, 4)]
    metrics = parse(kind, "\ufeff" + "".join(text.format(*point) for point in told), 5)
    assert points(metrics) == {"loss": [(1, 9), (2, 8), (3, 5), (4, 4)]}
    assert list(metrics.restarts) == [3]
    assert metrics.series["loss"].abandoned[0].mean.tolist() == [8, 7, 6]


def test_the_supervisors_mark_is_a_restart_even_if_no_step_is_lost():
    metrics = parse(LogMetrics, "step 5 loss=2\n[framescope] Restarted from x\nstep 6 loss=1\n")
    assert list(metrics.restarts) == [6] and not metrics.series["loss"].abandoned


def test_nan_is_marked_and_a_half_written_record_waits():
    parser = JsonLines(Metrics())
    parser.feed(
        b'{"step":1,"loss":1}\n{"step":2,"loss":NaN}\n{"step":3,"loss":"inf"}\n{"step":4,"lo'
    )
    series = parser.metrics.series["loss"]
    assert (series.curve().bad_steps.tolist(), len(series)) == ([2, 3], 3)
    parser.feed(b'ss":0.5}\n')
    assert (series.last_step, series.last_value) == (4, 0.5)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (Csv, "1,loss,0.5\r2,loss,0.25\r2,lr,3\r"),
        (Csv, "Value,Key,Step,note\n0.5,loss,1,a\n0.25,loss,2,b\n3,lr,2,\n"),
        (Csv, "step;key;value\n1;loss;0,5\n2;loss;0,25\n2;lr;3\n"),
        (Csv, "step\tloss\tlr\n1\t0.5\t\n2\t0.25\t3\n"),
        (Csv, "step,loss,lr\n1,0.5,\n2,0.25,3\n3,1.5"),  # the last may be 1.5e-05, cut short
        (JsonLines, '{"step": 1, "loss": 0.5}\n{"step": 2, "loss": 0.25, "lr": 3}'),
    ],
)
def test_a_table_is_read_by_its_header_however_it_was_saved(kind, text):
    assert points(parse(kind, text, 3)) == {"loss": [(1, 0.5), (2, 0.25)], "lr": [(2, 3)]}


def test_a_long_table_is_skimmed_with_its_header_and_a_number_names_no_metric(tmp_path):
    rows = "".join(f"{step},{step / 2},3\n" for step in range(100))
    (tmp_path / "wide.csv").write_text(f"step,loss,lr\n{rows}")
    skimmer = Watcher(runs.attach(str(tmp_path / "wide.csv")), Machine(), last_bytes=50)
    assert skimmer.catch_up().metrics == {"loss": 49.5, "lr": 3}
    assert points(parse(Csv, rows)) == {}


@pytest.mark.parametrize("as_tensors", [False, True])
def test_tensorboard_events_cut_anywhere(as_tensors):
    data = events((2, "loss", 0.5), (4, "loss", 0.25), (6, "loss", 9), as_tensors=as_tensors)
    metrics = parse(Events, data[:-3], 3)
    assert points(metrics) == {"loss": [(2, 0.5), (4, 0.25)]} and metrics.rate() == 2


def test_an_attached_folder_joins_its_event_files_and_keeps_validation_apart(tmp_path):
    files = {
        "train/events.out.tfevents.100": events((1, "loss", 3), (2, "loss", 2)),
        "train/events.out.tfevents.200": events((3, "loss", 1)),
        "validation/events.out.tfevents.300": events((3, "loss", 7)),
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    watcher = watch(tmp_path)
    assert watcher.catch_up().metrics == {"loss": 1, "validation/loss": 7}
    assert watcher.drawing("loss").curve.mean.tolist() == [3, 2, 1]


def test_a_watcher_gives_rate_and_time_left_and_starts_over_on_a_new_file(tmp_path):
    records = [{"total_steps": 100}] + [{"step": s, "time": s / 4, "loss": 1} for s in range(21)]
    path = tmp_path / "metrics.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    watcher = watch(path)
    now = watcher.catch_up()
    assert (now.step, now.total, now.rate, now.seconds_left) == (20, 100, 4, 20)
    path.write_text('{"step": 1, "accuracy": 0.5}\n')
    assert watcher.catch_up().metrics == {"accuracy": 0.5}


@given(st.lists(st.tuples(st.integers(0, 9000), st.integers(0, 3000)), min_size=1, max_size=3))
def test_a_thinned_curve_keeps_every_extreme_and_nan(attempts):
    random, metrics, kept = np.random.default_rng(0), Metrics(), []
    for count, back in attempts:
        del kept[max(len(kept) - back, 0) :]
        metrics.restart(len(kept))
        for value in np.where(random.random(count) < 0.001, np.nan, random.normal(size=count)):
            kept.append(float(value))
            metrics.add("loss", len(kept), kept[-1])
    if np.isfinite(kept).any():
        curve = metrics.series["loss"].curve()
        assert len(curve.steps) <= DRAWN_POINTS + 1 and (np.diff(curve.steps) > 0).all()
        assert (np.nanmin(curve.low), np.nanmax(curve.high)) == (np.nanmin(kept), np.nanmax(kept))
        assert bool(len(curve.bad_steps)) == bool(np.isnan(kept).any())
        zoomed = metrics.series["loss"].curve((len(kept) - 9, math.inf))
        np.testing.assert_array_equal(zoomed.mean, kept[-11:])


def test_smoothing_has_no_bias_and_steps_over_nan():
    np.testing.assert_allclose(smoothed(np.array([4, np.nan, 1.0]), 0.5), [4, np.nan, 2])


WORDS = ["loss", "step", "=", ": ", " ", "\n", "\r", "nan", "1e999", "9" * 40, "-3", "| 1/2 [", "]"]
WORDS += ["{", "}", '"step"', '"restart"', '"total_steps"', ",", '"', "\x1b[", "é", "[framescope]"]
WORDS += ["epoch", ";", "1.000", "Epoch 1/2\n", "1/2 ━", "Epoch GPU_mem loss\n", "1/2 0G 1: 5% 1/2"]
WORDS += [
    "Train: 1 [1/2 ( 5%)]",
    "Epoch 0/1 ━ 1/2 1 • ",
    "Iter(train) [1/2]",
    "Epoch(val) [1][1/1]",
]


@given(st.lists(st.sampled_from(WORDS), max_size=40).map("".join).map(str.encode) | st.binary())
def test_no_bytes_break_a_parser(data):
    for kind in (LogMetrics, JsonLines, Csv, Events):
        metrics = parse(kind, data + b"\n", 5)
        assert all(np.isfinite(series.curve().steps).all() for series in metrics.series.values())
    record = io.BytesIO()
    RecordWriter(record).write(data)
    assert points(parse(Events, record.getvalue() + events((1, "x", 2))))["x"] == [(1, 2)]
    assert "\x1b" not in log_text.shown(data)


def test_the_log_is_shown_as_a_terminal_would_whatever_the_writes(tmp_path):
    path, tail = tmp_path / "log", log_text.TailReader(tmp_path / "log")
    with path.open("wb", buffering=0) as file:
        for byte in "\x1b[31m损失\x1b[0m é\r\n 10%\r 50%\r100%\r\x1b[K\nstep 1\rstep 2".encode():
            file.write(bytes([byte]))
            assert "\ufffd" not in "".join(tail.read().everything)
    assert tail.read().everything == ["损失 é", "100%", "step 2"]


def test_search_and_pages_reach_the_whole_of_a_long_log(tmp_path):
    path = tmp_path / "log"
    lines = [f"line {number} {'.' * 90}".encode() for number in range(1, 60_001)]
    lines[1999] = b"hidden needle\r" + b"bar\r" * 100_000 + b"gone"
    lines[30_000] = b"a \x1b[1mNee\x1b[0mdle"
    path.write_bytes(b"\n".join(lines) + b"\n")
    (found,) = [line for some in log_text.search(path, "needle") for line in some]
    assert (found.number, found.text) == (30_001, "a Needle")
    page, at = log_text.page_around(path, found.offset)
    assert [text[:10] for text in page[at - 1 : at + 2]] == ["line 30000", "a Needle", "line 30002"]
    tail = log_text.TailReader(path).read()
    assert tail.lines == tuple(line.decode() for line in lines[-log_text.PAGE_LINES :])


def test_the_explanation_is_the_scripts_own_error_not_its_launchers():
    own = ["Traceback (most recent call last):", '  File "train.py"', "OSError: no disk"]
    launcher = [own[0], '  File "accelerate/commands/launch.py"', "CalledProcessError: 1"]
    earlier = ["framescope: an old fault", "[framescope] Restarted from x"]
    assert (
        log_text.explaining_lines([*earlier, "step 1", *own, *launcher, "[framescope] Failed"])
        == own
    )
    assert log_text.explaining_lines([*earlier, "Killed"]) == ["Killed"]
