"""Train an InstanceV-style adapter on Wan2.1. Start it with `accelerate launch --module`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from workers.training.instancev import flags, ranks
from workers.training.program import run_program
from workers.training.settings import parse_flags


def main(arguments: Sequence[str]) -> None:
    settings = parse_flags(flags.TRAIN, arguments, __doc__)
    for setting in flags.TRAIN:  # a checkpoint records them, for sampling from any folder
        if setting.path and getattr(settings, setting.key):
            setattr(settings, setting.key, str(Path(getattr(settings, setting.key)).absolute()))
    if settings.cpu_processes > 1 and not ranks.is_rank():
        sys.exit(ranks.run_ranks(settings.cpu_processes, arguments))

    from workers.training.instancev.session import train  # imports torch

    train(settings)


if __name__ == "__main__":
    run_program(lambda: main(sys.argv[1:]))
