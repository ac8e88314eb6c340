"""A run's state and figures, in few words."""

from __future__ import annotations

from workers.core.text import duration
from workers.training.reading.watcher import Snapshot

# State: its icon, and its tint, which is also a label's role.
STATES = {
    "running": ("play-circle-outline", "accent"),
    "finished": ("check-circle-outline", "good"),
    "failed": ("alert-circle-outline", "bad"),
    "stopped": ("stop-circle-outline", "muted"),
    "lost": ("help-circle-outline", "warning"),
    "quiet": ("eye-outline", "muted"),
    "unreachable": ("lan-disconnect", "warning"),
    "": ("timer-sand", "muted"),
}


def state_of(snapshot: Snapshot | None) -> str:
    """An attached run has no supervisor to lose: we know only that its files stand still."""
    if snapshot is None:
        return ""
    if snapshot.problem is not None and snapshot.run.host:
        return "unreachable"
    state = snapshot.standing.state
    return "quiet" if snapshot.run.attached and state == "lost" else state


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.{int(size < 1e7)}f} MB"


def step_text(snapshot: Snapshot) -> str:
    return snapshot.position and f"step {snapshot.position}"


def progress_text(snapshot: Snapshot) -> str:
    standing, rate = snapshot.standing, snapshot.rate
    parts = [step_text(snapshot)]
    if standing.state == "running":
        if standing.stage not in ("Running", "Training"):  # the state beside it says as much
            parts.insert(0, standing.stage)
        if rate:
            parts.append(
                f"{rate:,.{int(rate < 100)}f} steps/s" if rate >= 1 else f"{1 / rate:.1f} s/step"
            )
        if snapshot.seconds_left is not None:
            parts.append(f"{duration(snapshot.seconds_left)} left")
    elif standing.seconds:
        parts.append(f"after {duration(standing.seconds)}")
    if snapshot.unread > 1e6:
        parts.append(f"{size_text(snapshot.unread)} still to read")
    return " · ".join(filter(None, parts))


def usage_text(snapshot: Snapshot) -> tuple[str, str]:
    """A short line, and the details."""
    usage = snapshot.standing.usage
    if not usage:
        return "", ""
    parts = [f"CPU {usage['cpu_percent']:.0f}%", size_text(usage["memory"])]
    details = ["CPU (100% is one core) and resident memory of the run's processes"]
    gpus = [gpu for gpu in usage["gpus"] if None not in gpu.values()]
    if gpus:
        percent = sum(gpu["percent"] for gpu in gpus) / len(gpus)
        used, total = (sum(gpu[key] for gpu in gpus) / 1024 for key in ("used_mb", "total_mb"))
        parts.append(f"GPU {percent:.0f}%, {used:.0f}/{total:.0f} GiB")
        details += [
            "GPU {index}, {name}: {percent}%, {used_mb:,} of {total_mb:,} MiB".format(**gpu)
            for gpu in gpus
        ]
    return " · ".join(parts), "\n".join(details)
