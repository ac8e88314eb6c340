"""`framescope objects`: list, describe, remove and export the stored objects."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli import options
from workers.cli.footage import protect_inputs, read_input
from workers.cli.instance_data import save_instance_data
from workers.cli.output import Reporter, print_json, print_table, say
from workers.core.errors import UsageError
from workers.core.frames import Source
from workers.core.text import counted, first_few
from workers.media.inputs import open_source, sources_at
from workers.tasks.segment.following import store
from workers.tasks.segment.following.database import adopt
from workers.tasks.segment.following.masks import export_stored
from workers.tasks.segment.following.objects import NamedObject, clean_text
from workers.tasks.segment.following.training_clips import training_clips
from workers.tasks.segment.job import SegmentSummary

app = typer.Typer()
commands = typer.Typer(
    help="List, describe and export the objects that were pointed at and followed.",
    no_args_is_help=True,
)
app.add_typer(commands, name="objects")

Footage = Annotated[Path, typer.Argument(help="A video, an image or a folder.")]
OneSource = Annotated[Path, typer.Argument(help="A video, an image or a folder of frames.")]
Which = Annotated[str, typer.Argument(metavar="OBJECT", help="Its name, or its id in the list.")]


def described(source: Source, one: NamedObject, number: int) -> dict[str, Any]:
    """As JSON values."""
    history, makers = store.history_of(one), store.makers()
    seen = history.seen.tolist()
    return {
        "id": number,
        "source": source.path,
        "name": one.name,
        "phrase": one.phrase,
        "colour": one.colour,
        "prompts": [{"index": index, **asdict(p)} for index, p in sorted(one.prompts.items())],
        "frames": len(seen),
        "first": seen[0] if seen else None,
        "last": seen[-1] if seen else None,
        "stale": int((~history.current).sum()),
        "least_sure": history.least_sure(),
        "made_by": [str(makers[n]) for n in sorted(set(history.makers[history.current].tolist()))],
    }


def print_objects(objects: list[dict[str, Any]]) -> None:
    print_table(
        ("Source", "Id", "Name", "Phrase", "Masks", "Frames", "Stale", "Least sure"),
        (
            (
                *(one[key] for key in ("source", "id", "name", "phrase", "frames")),
                f"{one['first']}-{one['last']}" if one["frames"] else "-",
                one["stale"],
                " ".join(map(str, one["least_sure"])),
            )
            for one in objects
        ),
    )


@commands.command("list")
def list_objects(footage: Footage, as_json: options.Json = False) -> None:
    """List the objects of some footage, with their prompts and what is followed."""
    with Reporter():
        found = [
            described(source, one, number)
            for source in sources_at(footage)
            for number, one in enumerate(_objects(source), 1)
        ]
    if as_json:
        print_json({"objects": found})
    elif found:
        print_objects(found)
    else:
        say("There are none. The Segment panel makes them, and so does `segment --box --name`.")


@commands.command()
def edit(
    source: OneSource,
    which: Which,
    name: Annotated[str | None, typer.Option(help="A new name.")] = None,
    phrase: Annotated[str | None, typer.Option(help="What describes it in training.")] = None,
) -> None:
    """Rename an object, or give it a phrase."""
    if name is None and phrase is None:
        raise UsageError("Give --name or --phrase.")
    place = open_source(source)
    old = _find(place, which)
    new = replace(old, name=clean_text(name or "") or old.name)
    store.save(place, old, new if phrase is None else replace(new, phrase=clean_text(phrase)))


@commands.command()
def remove(source: OneSource, which: Which) -> None:
    """Remove an object, with its prompts and masks."""
    place = open_source(source)
    store.save(place, old := _find(place, which), None)
    say(f"Removed {old.name}.")


@commands.command()
def export(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="An image, video or folder.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for palette PNGs of object ids.")
    ] = None,
    coco: Annotated[Path | None, typer.Option(help="Write the masks as one COCO file.")] = None,
    instancev: Annotated[
        Path | None, typer.Option(help="A folder of InstanceV training data, to make or add to.")
    ] = None,
    caption: Annotated[
        str, typer.Option(help="What the clips show. Default: the last one typed, or the phrases.")
    ] = "",
    frames: Annotated[
        int | None, typer.Option(help="In a clip: 4n+1. Default: the most that fit, up to 81.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Save the stored masks. No model runs."""
    if not (output or coco or instancev):
        raise UsageError("Give -o DIR, --coco FILE or --instancev DIR.")
    if (caption or frames is not None) and not instancev:
        raise UsageError("--caption and --frames belong to --instancev.")
    result: dict[str, Any] = {}
    with Reporter() as reporter:
        sets = read_input(source, None, None, reporter)
        protect_inputs([source], [output, coco, instancev])
        work = [(part, _objects(part.source)) for part in sets]
        if instancev:
            clips = training_clips(work, frames, caption)
            result |= save_instance_data(instancev, clips, reporter)
        if output or coco:
            placed = [(part.source, one) for part, objects in work for one in objects]
            for event in reporter.follow(export_stored(placed, sets, folder=output, coco=coco)):
                if isinstance(event, SegmentSummary):
                    result |= {"frames": event.frames, "labels": event.labels}
                    say(f"Saved the masks of {counted(event.frames, 'frame')}.")
        if as_json:
            print_json(result)


def _objects(source: Source) -> list[NamedObject]:
    adopt(source)
    return store.objects_on(source)


def _find(source: Source, which: str) -> NamedObject:
    objects = _objects(source)
    numbered = [one for number, one in enumerate(objects, 1) if str(number) == which]
    found = numbered or [one for one in objects if one.name == which]
    if len(found) != 1:
        names = first_few([f"{n} ({one.name})" for n, one in enumerate(objects, 1)], 10)
        count = "several objects" if found else "no object"
        raise UsageError(f"{source.name} has {count} {which!r}.", names and f"It has {names}.")
    return found[0]
