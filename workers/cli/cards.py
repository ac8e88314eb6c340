"""`card`: draft, check and trust model cards."""

from __future__ import annotations

import os
import re
import tomllib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli import card_fit
from workers.cli.options import EngineName, Json, Prompt, engine_spec, key_values
from workers.cli.output import Reporter, print_json, print_table, say
from workers.core.errors import InputError, UsageError
from workers.core.frames import FrameSet
from workers.core.paths import PACKAGE_ROOT
from workers.engine import cards
from workers.models.cards import trust
from workers.models.cards.draft import Draft
from workers.models.cards.reading import card_types, parse_card, read_card
from workers.models.cards.schema import READY_SUFFIXES
from workers.tasks import FALLBACK_OFFER, TASKS

app = typer.Typer()
card = typer.Typer(
    help="Describe your own model, so that it runs with no code.", no_args_is_help=True
)
app.add_typer(card, name="card")
card.command("fit")(card_fit.fit)

_PATH_KEYS = {"labels"}.union(*(kind.path_keys for kind in card_types()))
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Where to save it. Default: print it.")
]
On = Annotated[
    Path | None, typer.Option(metavar="INPUT", help="Try it on a few frames of this footage.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]


@card.command()
def draft(
    file: Annotated[Path, typer.Argument(help="An ONNX, .tflite or OpenVINO .xml file.")],
    output: Output = None,
    on: On = None,
    pictures: Annotated[
        Path | None, typer.Option(help="With --on: save the close candidates side by side.")
    ] = None,
    task: Annotated[str, typer.Option(help=f"{', '.join(TASKS)}. Default: guess.")] = "",
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A key of the card.")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a card from what the graph tells. What had to be guessed is marked in it."""
    if pictures and not on:
        raise UsageError("--pictures needs frames.", "Give --on FOLDER.")
    _refuse_to_replace(output, force)
    _refuse_to_replace(pictures, force)
    answers = _answers(key_values("--set", settings))
    with Reporter() as reporter:
        sets, task = _frame_sets(on), answers.pop("task", task)
        request = cards.DraftRequest(file.absolute(), task, sets, answers)
        (drafted,) = reporter.follow(cards.draft(request))
        questions = drafted.open_questions(answers)
        if output is not None:
            drafted = replace(drafted, values=_seen_from(output, drafted.values))
            answers = _seen_from(output, answers)
        text = drafted.text(answers)
        missing = [question for question in questions if not question.choices]
        place = (output or Path("card.toml")).absolute()
        if not (missing or _awaits_trust(text, place)):
            list(reporter.follow(cards.check(cards.CheckRequest(place, text))))
        if output is not None:
            cards.save_card(output, text)
            say(f"Saved a {drafted.values['task']} card as {output}.")
        _say_guesses(drafted, answers)
        if pictures and drafted.candidates:
            from workers.engine.card_trial import side_by_side
            from workers.media.pictures import save_picture

            save_picture(pictures, side_by_side(drafted.candidates))
            say(f"Saved the results as {pictures}.")
        elif len(drafted.candidates) > 1:
            say("To see the close candidates side by side, give --pictures FILE.jpg.")
        if as_json:
            facts = {"card": tomllib.loads(text), "guessed": drafted.guessed(answers)}
            tried = [{"choices": c.picks, "results": c.summary} for c in drafted.candidates]
            print_json({**facts, "confirmed": drafted.confirmed, "candidates": tried})
        elif output is None:
            print(text, end="")
        reporter.failed |= bool(missing) or drafted.confirmed is False


def _say_guesses(drafted: Draft, answers: dict[str, Any]) -> None:
    questions = drafted.open_questions(answers)
    for question in questions:
        said = f"guessed {question.guess}." if question.choices else "needed."
        hint = "" if question.basis else f" {question.hint}"
        say(f"{question.title}: {said}{hint} Set it with --set {question.key}=...")
    if lesser := [f"{k} = {drafted.values[k]}" for k in drafted.assumed if k not in answers]:
        say(f"Also guessed: {', '.join(lesser)}.")
    if drafted.confirmed is False:
        say(f"Framescope cannot tell whether this card is right. {drafted.finding}")
        say(f"Try frames that show what it was trained on, or --set keys. {FALLBACK_OFFER}")
    elif drafted.finding:
        say(drafted.finding)
    elif any(question.tried for question in questions):
        say("To try these guesses on your frames, give --on FOLDER.")


def _awaits_trust(text: str, place: Path) -> bool:
    """Code is agreed to through its card, so that must be saved first."""
    drafted = parse_card(text, place)
    codes = [trust.read_factory(drafted, key) for key in trust.code_keys(drafted)]
    if waits := not all(map(trust.is_trusted, codes)):
        say("It was not checked, since it runs Python code: agree with `framescope card trust`.")
    return waits


def _frame_sets(on: Path | None) -> tuple[FrameSet, ...]:
    from workers.media.inputs import readable_input

    return tuple(readable_input(on)) if on else ()


@card.command()
def check(
    path: Annotated[Path, typer.Argument(metavar="CARD")],
    on: On = None,
    engine: EngineName = None,
    prompt: Prompt = None,
    as_json: Json = False,
) -> None:
    """Check a card against its graph, run it, and say whether its results can be right."""
    from workers.engine.card_check import Checked, run_card

    with Reporter() as reporter:
        sets = _frame_sets(on)
        (info,) = reporter.follow(cards.check(cards.CheckRequest(path.absolute())))
        facts = {"task": info.task, "labels": info.labels, "fingerprint": info.fingerprint}
        if engine is None and (read_card(path).file or "").lower().endswith(READY_SUFFIXES):
            found = Checked(None, None, "Its file was not run: name its runtime with --engine.")
        else:
            found = run_card(info, engine_spec(engine), sets, prompt)
        if as_json:
            ran = {"actual": found.actual and asdict(found.actual)}
            print_json({**facts, **ran, "sound": found.sound, "finding": found.finding})
        else:
            classes = f" with {len(info.labels)} class{'es' * (len(info.labels) > 1)}"
            kind = f"{info.task} card{classes * bool(info.labels)}"
            verdicts = {True: f"is a sound {kind}", None: f"is a {kind} that fits its graph"}
            print(f"{path} {verdicts.get(found.sound, 'fails the check')}. {found.finding}")
        reporter.failed |= found.sound is False


@card.command("trust")
def trust_code(
    path: Annotated[Path, typer.Argument(metavar="CARD")],
    revoke: Annotated[bool, typer.Option("--revoke", help="Take the agreement back.")] = False,
) -> None:
    """Agree to run a card's Python code, as it is now. Read that code first."""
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
        named = re.sub(r"(?<=\.py):\w+$", "", value) if isinstance(value, str) else ""
        if key in _PATH_KEYS and os.path.exists(named):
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
