"""The logs, tables and folders of Ultralytics, timm, Lightning, Keras and MMEngine."""

import math

import pytest

from tests.training import logs
from tests.training.helpers import parse, points, script
from workers.training import runs
from workers.training.machines import Machine
from workers.training.reading.log_metrics import LogMetrics
from workers.training.reading.names import usual_metrics
from workers.training.reading.watcher import Watcher


def read_log(text):
    """The same however it is cut, and with nothing left unread."""
    metrics = parse(LogMetrics, text)
    assert repr(points(parse(LogMetrics, text, 7))) == repr(points(metrics))
    assert not metrics.skipped and not metrics.restarts
    return metrics


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def curves(run):
    """A snapshot, and the points of what the panel plots unasked."""
    watcher = Watcher(run, Machine(""))
    now = watcher.catch_up()
    shown = {name: watcher.drawing(name).curve for name in usual_metrics(now.metrics, now.constant)}
    return now, {name: list(zip(c.steps, c.mean, strict=True)) for name, c in shown.items()}


@pytest.mark.parametrize(
    ("bar", "first"), [(logs.own_bar, 1), (logs.tqdm_bar, 1), (logs.tqdm_bar, 0)]
)
def test_ultralytics_log_gives_losses_and_scores_by_epoch_and_no_settings(bar, first):
    metrics = read_log(logs.ultralytics_log(bar, first))
    found = points(metrics)
    assert found["train/box_loss"] == [(0.5, 3.5), (1, 3), (1.5, 2.5), (2, 2)]
    assert found["metrics/mAP50-95(B)"] == [(1, 0.25), (2, 0.5)]
    assert set(found) < set(logs.ULTRALYTICS_CSV.split(",")) and len(found) == 6
    assert (metrics.unit, metrics.step, metrics.total) == ("epoch", 2, 2)


def test_ultralytics_log_of_other_tasks():
    found = points(read_log(logs.ULTRALYTICS_SEGMENT_LOG))
    assert found["metrics/mAP50-95(B)"] == [(1, 0.25)]
    assert found["metrics/mAP50-95(M)"] == [(1, 0.125)]
    assert math.isnan(found["train/seg_loss"][0][1])
    assert points(read_log(logs.ULTRALYTICS_CLASSIFY_LOG)) == {
        "train/loss": [(1, 3)],
        "metrics/accuracy_top1": [(1, 0.25)],
        "metrics/accuracy_top5": [(1, 1)],
    }


def test_timm_log_keeps_training_and_test_apart():
    metrics = read_log(logs.TIMM_LOG)
    assert points(metrics) == {
        "train_loss": [(1, 4), (51, 3), (101, 2)],
        "lr": [(1, 0.01), (51, 0.01), (101, 0.01)],
        "eval_loss": [(100, 3.5)],
        "eval_top1": [(100, 25)],
        "eval_top5": [(100, 50)],
        "eval_ema_loss": [(100, 3.75)],
        "eval_ema_top1": [(100, 20)],
    }
    assert metrics.total == 200


@pytest.mark.parametrize(
    "text", [logs.LIGHTNING_TQDM_LOG, logs.LIGHTNING_RICH_LOG], ids=["tqdm", "rich"]
)
def test_lightning_bars_give_each_value_once_at_its_batch(text):
    assert points(read_log(text)) == {
        "train_loss": [(1, 1), (2, 0.5), (3, 0.375), (4, 0.25)],
        "val_loss": [(2, 1), (4, 0.75)],
    }


@pytest.mark.parametrize(
    ("bar", "redrawn"),
    [(logs.KERAS_BAR, True), (logs.KERAS_2_BAR, True), (logs.KERAS_LINE, False)],
    ids=["keras 3", "keras 2", "verbose=2"],
)
def test_keras_log_counts_batches_and_not_redraws(bar, redrawn):
    metrics = read_log(logs.keras_log(bar, redrawn))
    assert points(metrics) == {
        "loss": [(1, 3.5), (40, 3), (41, 2.5), (80, 2)] if redrawn else [(40, 3), (80, 2)],
        "val_loss": [(40, 3.5), (80, 2.5)],
        "eval_loss": [(80, 2.25)],
    }
    assert (metrics.step, metrics.total) == (80, 80)


def test_the_end_of_a_log_alone_gives_no_step_rather_than_a_count_of_redraws(tmp_path):
    bars = "".join(f"\r{done}/900 {logs.KERAS_BAR} - loss: 0.{done}\n" for done in range(1, 100))
    run = runs.attach(str(write(tmp_path, {"fit.out": f"Epoch 3/5\n{bars}"}) / "fit.out"))
    whole, skimmed = (Watcher(run, Machine(""), last).catch_up() for last in (None, 1000))
    assert (whole.step, skimmed.step, skimmed.loss) == (1899, None, 0.99)


@pytest.mark.parametrize("by_epoch", [True, False])
@pytest.mark.parametrize("with_scalars", [True, False])
def test_mmengine_counts_iterations_and_keeps_its_map(tmp_path, by_epoch, with_scalars):
    files = {"20260101_120000/20260101_120000.log": logs.mmengine_log(by_epoch)}
    if with_scalars:
        files["20260101_120000/vis_data/scalars.json"] = logs.mmengine_scalars(by_epoch)
    now, shown = curves(runs.attach(str(write(tmp_path / "work", files))))
    assert shown == {
        "loss": [(100, 3), (200, 2)],
        "val/loss": [(100, 3.5), (200, 2.5)],
        "coco/bbox_mAP": [(100, 0.25), (200, 0.5)],
    }
    assert (now.step, now.notes) == (200, ())


YOLO = {
    "train/box_loss": [(1, 3), (2, 2)],
    "val/box_loss": [(1, 3.5), (2, 2.5)],
    "metrics/mAP50-95(B)": [(1, 0.25), (2, 0.5)],
}
TIMM = {
    "train_loss": [(0, 3), (1, 2)],
    "eval_loss": [(0, 3.5), (1, 2.5)],
    "eval_top1": [(0, 25), (1, 50)],
}
KERAS = {"loss": [(0, 3), (1, 2)], "val_loss": [(1, 2.5)], "val_accuracy": [(1, 0.5)]}
LIGHTNING = {
    "train_loss": [(0, 1), (1, 0.5), (2, 0.375), (3, 0.25)],
    "val_loss": [(1, 1), (3, 0.75)],
    "val_acc": [(1, 0.25), (3, 0.5)],
}
TABLES = {
    "train/results.csv": (logs.ULTRALYTICS_CSV, "epoch", YOLO),
    "results.csv": (logs.ULTRALYTICS_PADDED_CSV, "epoch", YOLO),
    "train/resnet18/summary.csv": (logs.TIMM_CSV, "epoch", TIMM),
    "training.log": (logs.KERAS_CSV, "epoch", KERAS),
    "history.csv": (logs.KERAS_CSV.replace(",", ";"), "epoch", KERAS),
    "lightning_logs/version_0/metrics.csv": (logs.LIGHTNING_CSV, "step", LIGHTNING),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_or_its_folder_gives_the_loss_the_validation_loss_and_the_score(tmp_path, name):
    text, unit, expected = TABLES[name]
    folder = write(tmp_path / "out", {name: text})
    for path in (folder, folder / name):
        now, shown = curves(runs.attach(str(path)))
        assert (shown, now.unit, now.notes) == (expected, unit, ())


def test_of_several_runs_in_a_folder_the_last_leads_and_that_is_said(cli, tmp_path):
    files = {
        "version_9/metrics.csv": "step,loss\n1,9\n",
        "version_10/metrics.csv": "step,loss\n1,10\n",
    }
    assert "named version_9/" in cli("train", "attach", write(tmp_path / "logs", files)).err
    assert cli("train", "list", "--json").json[0]["metrics"] == {"loss": 10, "version_9/loss": 9}


@pytest.mark.parametrize(
    ("log", "table", "expected", "position"),
    [
        (logs.ultralytics_log(folder="train"), "train/results.csv", YOLO, "2 / 2"),
        (
            f"TPU available: False\n{logs.LIGHTNING_RICH_FILE}",
            "lightning_logs/version_0/metrics.csv",
            LIGHTNING,
            "3",
        ),
    ],
    ids=["ultralytics", "lightning"],
)
def test_a_command_finds_the_folder_that_its_trainer_chose(
    cli, tmp_path, monkeypatch, log, table, expected, position
):
    source = f"""
        import pathlib, sys
        sys.stdout.buffer.write({log.encode()!r})
        table = pathlib.Path({table!r})
        table.parent.mkdir(parents=True)
        table.write_bytes({TABLES[table][0].encode()!r})
    """
    monkeypatch.chdir(tmp_path)
    cli("train", "start", "--name", "fit", "--", *script(tmp_path / "fit.py", source))
    now, shown = curves(runs.find_run("fit"))
    assert (shown, now.position) == (expected, position)


def test_a_rate_is_plotted_only_if_it_changes():
    assert usual_metrics(["lr", "loss"], constant=["lr"]) == ["loss"]
    assert usual_metrics(["lr", "loss"], constant=[]) == ["loss", "lr"]
