"""`card`: draft, check and trust model cards."""

from __future__ import annotations

import os
import tomllib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from workers.cli.options import EngineName, Json, Prompt, engine_spec, key_values
from workers.cli.output import Reporter, print_json, print_table, say
from workers.core.errors import InputError, UsageError
from workers.core.paths import PACKAGE_ROOT
from workers.core.specs import ModelSpec
from workers.engine import cards
from workers.models.cards import trust
from workers.models.cards.reading import card_types, read_card
from workers.models.cards.schema import READY_SUFFIXES
from workers.tasks import TASKS, get_task

app = typer.Typer()
card = typer.Typer(
    help="Describe your own model, so that it runs with no code.", no_args_is_help=True
)
app.add_typer(card, name="card")

_PATH_KEYS = {"labels"}.union(*(kind.path_keys for kind in card_types()))
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Where to save it. Default: print it.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]


@card.command()
def draft(
    file: Annotated[Path, typer.Argument(help="An ONNX file.")],
    output: Output = None,
    task: Annotated[str, typer.Option(help=f"{', '.join(TASKS)}. Default: guess.")] = "",
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A key of the card.")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a card from what the graph tells. What had to be guessed is marked in it."""
    _refuse_to_replace(output, force)
    answers = _answers(key_values("--set", settings))
    with Reporter() as reporter:
        request = cards.DraftRequest(file.absolute(), answers.pop("task", task))
        (drafted,) = reporter.follow(cards.draft(request))
        questions = drafted.open_questions(answers)
        if output is not None:
            drafted = replace(drafted, values=_seen_from(output, drafted.values))
            answers = _seen_from(output, answers)
        text = drafted.text(answers)
        missing = [question for question in questions if not question.choices]
        if not missing:
            place = (output or Path("card.toml")).absolute()
            list(reporter.follow(cards.check(cards.CheckRequest(place, text))))
        if output is not None:
            cards.save_card(output, text)
            say(f"Saved a {drafted.values['task']} card as {output}.")
        for question in questions:
            guess = question.choices[0].title if question.choices else None
            said = f"guessed {guess}" if guess else "needed"
            say(f"{question.title}: {said}. {question.hint} Set it with --set {question.key}=...")
        if as_json:
            print_json({"card": tomllib.loads(text), "guessed": [q.key for q in questions]})
        elif output is None:
            print(text, end="")
        reporter.failed |= bool(missing)


@card.command()
def check(
    path: Annotated[Path, typer.Argument(metavar="CARD")],
    engine: EngineName = None,
    prompt: Prompt = None,
    as_json: Json = False,
) -> None:
    """Check a card against its graph, and run it once on a made-up frame."""
    from workers.engine.client import Engine

    with Reporter() as reporter:
        (info,) = reporter.follow(cards.check(cards.CheckRequest(path.absolute())))
        facts = {"task": info.task, "labels": info.labels, "fingerprint": info.fingerprint}
        if engine is None and (read_card(path).file or "").lower().endswith(READY_SUFFIXES):
            actual, ran = None, "Its file was not run: name its runtime with --engine."
        else:
            noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
            prompt = prompt or next(iter(info.details.get("phrases", ())), None)
            with Engine(ModelSpec(info.task, info.name), engine_spec(engine)) as running:
                running.start()
                images = [noise] * get_task(info.task).images_per_sample
                actual = running.predict(images, prompt=prompt).actual
            ran = f"It ran on {actual}."
        if as_json:
            print_json({**facts, "actual": actual and asdict(actual)})
        else:
            classes = f" with {len(info.labels)} classes" if info.labels else ""
            print(f"{path} is a sound {info.task} card{classes}. {ran}")


@card.command("trust")
def trust_code(
    path: Annotated[Path, typer.Argument(metavar="CARD")],
    revoke: Annotated[bool, typer.Option("--revoke", help="Take the agreement back.")] = False,
) -> None:
    """Agree to run a card's Python factory, as its code is now. Read that code first."""
    factories = cards.factories_of(path.absolute())
    for factory in factories:
        trust.set_trusted(factory, not revoke)
        files = ", ".join(map(str, factory.files))
        say(f"{files} will not run." if revoke else f"{files} may run, until it is edited.")
    if not factories:
        say(f"{path} runs no Python code, so it needs no agreement.")


@card.command()
def example(
    name: Annotated[str, typer.Argument(help="Leave it out for the list.")] = "",
    output: Output = None,
    force: Force = False,
) -> None:
    """Print or save an example card."""
    texts = {
        f.stem: f.read_text("utf-8")
        for f in sorted(PACKAGE_ROOT.glob("workers/tasks/*/examples/*.toml"))
    }
    if not name:
        rows = ((key, text.partition("\n")[0].removeprefix("# ")) for key, text in texts.items())
        print_table(("Example", "For"), rows)
    elif name not in texts:
        raise UsageError(f"There is no example {name!r}.", f"Examples: {', '.join(texts)}.")
    elif output is None:
        print(texts[name], end="")
    else:
        _refuse_to_replace(output, force)
        cards.save_card(output, texts[name])


def _refuse_to_replace(output: Path | None, force: bool) -> None:
    if output is not None and output.exists() and not force:
        raise InputError(f"{output} exists already.", "Give --force to replace it.")


def _answers(settings: dict[str, str]) -> dict[str, Any]:
    """Values are TOML, or else plain text. `inputs.image` is a key of a table."""
    answers: dict[str, Any] = {}
    for key, text in settings.items():
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            value = text
        if key in _PATH_KEYS and isinstance(value, str) and os.path.exists(value):
            value = os.path.abspath(value)
        table, dot, role = key.partition(".")
        if dot and table in ("inputs", "outputs"):
            answers[table] = {**answers.get(table, {}), role: text}
        else:
            answers[key] = value
    return answers


def _seen_from(output: Path, values: dict[str, Any]) -> dict[str, Any]:
    """Files in or under the card's folder get relative paths, so that they can move with it."""
    folder = output.absolute().parent

    def relative(key: str, value: Any) -> Any:
        if key in _PATH_KEYS and isinstance(value, str) and Path(value).is_relative_to(folder):
            return Path(value).relative_to(folder).as_posix()
        return value

    return {key: relative(key, value) for key, value in values.items()}
