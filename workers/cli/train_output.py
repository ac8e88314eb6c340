"""What `framescope train` prints: the list of runs, a run's log, and how a run ended."""

from __future__ import annotations

import math
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

import typer

from workers.cli.output import Reporter, print_json, print_table, say
from workers.core.errors import CancelledError, UsageError
from workers.training.finetune.trained import fetch_model, makes_models, model_at_hand
from workers.training.launch import LaunchPlan
from workers.training.machines import Machine
from workers.training.reading import log_text
from workers.training.reading.series import EPOCH
from workers.training.reading.watcher import Snapshot, Watcher
from workers.training.runs import Run

LISTED_BYTES = 16 << 20  # of a longer file of metrics, the end is read
_NO_METRICS = 1  # as `last_bytes`, when only the log is wanted
_POLL_SECONDS = 0.25
_RETRY_SECONDS = 3


def print_runs(known: Sequence[Run], as_json: bool) -> None:
    with ExitStack() as stack:
        machines = {host: stack.enter_context(Machine(host)) for host in {r.host for r in known}}
        snapshots = [Watcher(run, machines[run.host], LISTED_BYTES).catch_up() for run in known]
    for snapshot in snapshots:
        if snapshot.problem is not None:
            say(f"{snapshot.run.name} is shown as it was last seen. {snapshot.problem.message}")
        _say_notes(snapshot)
    if as_json:
        print_json([_summary(snapshot) for snapshot in snapshots])
    elif snapshots:
        print_table(("Name", "State", "Step", "Loss", "Host"), map(_row, snapshots))
    else:
        say("There are no runs. Try `framescope train start instancev-tiny`.")


def see_through(plan: LaunchPlan, background: bool, as_json: bool) -> None:
    """Report a run that has just started. Unless in the background, wait; exit 1 if it fails."""
    run = plan.run
    for note in plan.notes:
        say(note)
    say(f"Started {run.name} in {run.folder}" + (f" on {run.host}" if run.host else ""))
    if not background:
        follow_log(run, sys.stderr if as_json else sys.stdout, log_text.attempt_start)
    snapshot = _snapshot(run, LISTED_BYTES)
    _say_notes(snapshot)
    if snapshot.standing.state == "finished" and makes_models(snapshot.standing):
        with Reporter():
            model = fetch_model(run).model
        say(f"To use it: --model {shlex.quote(model.name)}")
    if as_json:
        notes = [*plan.notes, *snapshot.notes]
        print_json(_summary(snapshot) | {"notes": notes})
    elif background:
        print(run.name)
    state = snapshot.standing.state
    if not background and state != "finished":
        cause = f": {log_text.exit_words(snapshot.standing.exit_status)}" * (state == "failed")
        say("\n  ".join([f"{run.name} {state}{cause}", *snapshot.explanation]))
        raise typer.Exit(1)


def print_attached(run: Run) -> None:
    if not run.host:  # a host's files would have to be copied first
        snapshot = _snapshot(run, LISTED_BYTES)
        _say_notes(snapshot)
        if not snapshot.metrics:
            say(f"{run.folder} has no metrics so far.")
    print(run.name)


def print_log(run: Run, search: str, tail: int) -> None:
    snapshot = _snapshot(run, _NO_METRICS)
    if snapshot.problem is not None:
        say(f"The log may be out of date. {snapshot.problem.message}")
    if snapshot.log is None:
        raise UsageError(f"{run.name} has no log.")
    if search:
        for found in log_text.search(snapshot.log, search):
            print("".join(f"{line.number}: {line.text}\n" for line in found), end="")
    elif tail:
        print("\n".join(snapshot.tail.everything[-tail:]))
    else:
        for _, data in log_text.read_lines(snapshot.log):
            print("\n".join(map(log_text.shown, data.split(b"\n"))))


def follow_log(run: Run, stream: TextIO, start: Callable[[Path], int]) -> None:
    """Copy the log, from the offset `start(log)`, until the run ends. Waits out a dropped link."""
    with Machine(run.host) as machine:
        watcher, follower, complaint = Watcher(run, machine, _NO_METRICS), None, ""
        try:
            while True:
                watcher.look()
                over, log = watcher.standing.state != "running", watcher.log
                if log is not None and not watcher.behind:
                    if follower is None or follower.path != log:
                        follower = log_text.Follower(log, start(log), terminal=stream.isatty())
                    for text in follower.read(ended=over):
                        print(text, end="", file=stream, flush=True)
                if watcher.problem is not None:
                    if not run.host or not watcher.standing.exists:
                        raise watcher.problem
                    if watcher.problem.message != complaint:
                        say(f"{watcher.problem.message} The run goes on; trying again.")
                    complaint = watcher.problem.message
                    time.sleep(_RETRY_SECONDS)
                elif not watcher.behind:
                    if over:
                        return
                    time.sleep(_POLL_SECONDS)
        except KeyboardInterrupt:
            remedy = f"`framescope train stop {shlex.quote(run.name)}` ends it."
            raise CancelledError(f"{run.name} goes on in the background.", remedy) from None


def _snapshot(run: Run, last_bytes: int) -> Snapshot:
    with Machine(run.host) as machine:
        return Watcher(run, machine, last_bytes).catch_up()


def _say_notes(snapshot: Snapshot) -> None:
    for note in snapshot.notes:
        say(f"{snapshot.run.name}: {note}")


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _summary(snapshot: Snapshot) -> dict[str, Any]:
    standing = snapshot.standing
    made = model_at_hand(snapshot.run, standing.newest_checkpoint)
    held_out = made and made.held_out
    return {
        "name": snapshot.run.name,
        "state": standing.state,
        "step": snapshot.step,
        "loss": _finite(snapshot.loss),
        "metrics": {name: _finite(value) for name, value in snapshot.metrics.items()},
        "not_finite": [name for name, value in snapshot.metrics.items() if _finite(value) is None],
        "total_steps": snapshot.total,
        "step_unit": snapshot.unit,
        "seconds_left": snapshot.seconds_left,
        "exit_status": standing.exit_status,
        "explanation": snapshot.explanation,
        "host": snapshot.run.host,
        "folder": snapshot.run.folder,
        "attached": snapshot.run.attached,
        "usage": standing.usage,
        "checkpoints": [one.path for one in standing.checkpoints if one.complete],
        "model": made and made.model.name,
        "base_model": made and made.base.name,
        "validation_images": held_out and str(held_out.images),
        "validation_labels": held_out and str(held_out.labels),
        "problem": snapshot.problem and snapshot.problem.message,
        "notes": list(snapshot.notes),
    }


def _row(snapshot: Snapshot) -> tuple[str, ...]:
    loss = "" if snapshot.loss is None else f"{snapshot.loss:.4g}"
    position = snapshot.position and "epoch " * (snapshot.unit == EPOCH) + snapshot.position
    return snapshot.run.name, snapshot.standing.state, position, loss, snapshot.run.host
