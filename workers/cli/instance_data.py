"""Saves masked clips as training data, for the commands that make them."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workers.cli.output import Reporter, say
from workers.core.text import counted
from workers.media.masked_clips import MaskedClip


def save_instance_data(
    folder: Path, clips: Sequence[MaskedClip], reporter: Reporter
) -> dict[str, Any]:
    """Says how to train on it, and returns that as JSON values."""
    from workers.training.instancev.dataset import write_data_set

    (data,) = reporter.follow(write_data_set(folder, clips))
    settings = (f"--set {shlex.quote(f'{key}={value}')}" for key, value in data.settings.items())
    say(
        f"Saved {counted(data.clips, 'clip')} with {counted(data.instances, 'instance')}; "
        f"{folder} now has {counted(data.rows, 'clip')}. To train on it:\n"
        f"framescope train start instancev {' '.join(settings)}"
    )
    return {"clips": data.clips, "instances": data.instances, "settings": data.settings}
