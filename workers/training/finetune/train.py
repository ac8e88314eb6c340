"""Fine-tune a transformers detector on the data that `prepare` froze in the run's folder."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from workers.training.finetune import flags
from workers.training.program import run_program, say
from workers.training.settings import parse_flags


def main(arguments: Sequence[str]) -> None:
    settings = parse_flags(flags.TRAIN, arguments, __doc__)
    say(f"Loading {settings.model}")

    from workers.training.finetune.session import train  # imports torch

    train(settings)


if __name__ == "__main__":
    run_program(lambda: main(sys.argv[1:]))
