"""`framescope train`: start, watch, stop and resume training runs."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from workers.cli.options import EngineName, Json, key_values
from workers.cli.output import Reporter, print_json, print_table, say
from workers.cli.train_output import follow_log, print_attached, print_log, print_runs, see_through
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.errors import CancelledError, UsageError
from workers.training import launch, recipes, runs
from workers.training.finetune.trained import fetch_model, original_of
from workers.training.instancev import flags
from workers.training.launch import Request, Resume
from workers.training.machines import Machine
from workers.training.reading import log_text


class _Start(typer.core.TyperCommand):
    """Remembers where `--` stood, which tells a command from a recipe."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["command"] = args[args.index("--") + 1 :] if "--" in args else []
        return super().parse_args(ctx, args)


app = typer.Typer()
train = typer.Typer(help="Start, watch, stop and resume training runs.", no_args_is_help=True)
app.add_typer(train, name="train")

Name = Annotated[str, typer.Argument(help="The run's name.")]
NewName = Annotated[str, typer.Option("--name", help="The run's name.")]
Host = Annotated[str, typer.Option("--host", help="A host from `framescope hosts`.")]
Background = Annotated[bool, typer.Option("--background", help="Return once it has started.")]
Changes = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")
]
Resumes = Annotated[
    bool | None,
    typer.Option("--resume/--no-resume", help="Default: resume if the folder has a checkpoint."),
]
ResumeFrom = Annotated[str, typer.Option("--resume-from", metavar="PATH", help="A checkpoint.")]


@train.command(cls=_Start)
def start(
    context: typer.Context,
    what: Annotated[list[str], typer.Argument(metavar="RECIPE | -- COMMAND...")],
    name: NewName = "",
    host: Host = "",
    background: Background = False,
    resume: Resumes = None,
    resume_from: ResumeFrom = "",
    changes: Changes = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check, and show the commands.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Start a recipe, or any command after `--`."""
    if what == context.meta["command"]:
        recipe = recipes.find_recipe("command").changed({"command": shlex.join(what)})
    elif len(what) == 1:
        recipe = recipes.find_recipe(what[0])
    else:
        raise UsageError("Give one recipe, or -- and then a command.")
    recipe = recipe.changed(key_values("--set", changes))
    request = Request(recipe, name, host, _resume(resume, resume_from))
    if not dry_run:
        see_through(launch.start(request), background, as_json)
        return
    with Machine(host) as machine:
        plan = launch.make_plan(request, machine)
    if as_json:
        print_json(plan.record)
    else:
        print(runs.command_text(plan.record))
    for note in plan.notes:
        say(note)
    if plan.problems:
        raise UsageError("\n".join(plan.problems.values()))


@train.command("resume")
def resume_run(
    name: Name,
    background: Background = False,
    resume: Resumes = None,
    resume_from: ResumeFrom = "",
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Continue a run in its folder, from its newest complete checkpoint."""
    choice, changed = _resume(resume, resume_from), key_values("--set", changes)
    plan = launch.start(launch.resume_request(runs.find_run(name), choice, changed))
    see_through(plan, background, as_json)


@train.command()
def sample(
    name: Name,
    checkpoint: Annotated[str, typer.Option(help="Default: the newest.")] = "",
    background: Background = False,
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Sample a clip from a checkpoint.

    Settings: line, prompt, phrases, saug_scale, cfg_scale, sample_steps, seed, output.
    """
    plan = launch.start_sampling(runs.find_run(name), checkpoint, key_values("--set", changes))
    see_through(plan, background, as_json)


@train.command()
def fetch(
    name: Name, checkpoint: Annotated[str, typer.Option(help="Default: the newest.")] = ""
) -> None:
    """Print a fine-tuned model's folder. From a host, it is first copied here."""
    with Reporter():
        model = fetch_model(runs.find_run(name), checkpoint).model
    print(model.name)


@train.command()
def compare(
    name: Name,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="The folder for a report.")
    ] = None,
    checkpoint: Annotated[str, typer.Option(help="Default: the newest.")] = "",
    engine: EngineName = None,
    threshold: Annotated[
        float, typer.Option(help="The score from which a box counts.")
    ] = DEFAULT_THRESHOLD,
    fail_over_worse: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Exit 1 if over N objects get worse.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List what a fine-tuned model has fixed and made worse, on the run's held-out frames."""
    from workers.cli.compare import compare_models
    from workers.compare.gate import Gate

    with Reporter():
        made = fetch_model(runs.find_run(name), checkpoint)
    if (frames := made.held_out) is None:
        raise UsageError(
            f"{made.run} held no frames out.",
            "Give `framescope compare` other frames, their --ground-truth, and --model twice.",
        )
    models, gate = (original_of(made), made.model), Gate(worse=fail_over_worse)
    compare_models(models, frames.images, frames.labels, engine, threshold, output, gate, as_json)


@train.command("list")
def list_runs(as_json: Json = False) -> None:
    """List the runs, with each metric's last value."""
    with Reporter():
        print_runs(runs.list_runs(), as_json)


@train.command()
def logs(
    name: Name,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Until the run ends.")] = False,
    search: Annotated[str, typer.Option(help="Only lines with this text, numbered.")] = "",
    tail: Annotated[int, typer.Option(min=0, max=log_text.PAGE_LINES, help="Last lines.")] = 0,
) -> None:
    """Print a run's log, without colours or overwritten progress bars."""
    if search and (follow or tail):
        raise UsageError("--search reads the whole log.", "Leave out --follow and --tail.")
    run = runs.find_run(name)
    if follow:
        follow_log(run, sys.stdout, lambda log: log_text.tail_start(log, tail) if tail else 0)
    else:
        print_log(run, search, tail)


@train.command()
def stop(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", help="Even with no checkpoint.")] = False,
) -> None:
    """End a run's whole process tree: politely, and after 10 s by force.

    In a terminal it asks first, if the run has no checkpoint.
    """
    run = runs.find_run(name)
    with Machine(run.host) as machine:
        unsaved = not run.attached and runs.standing_of(run, machine).stop_loses_all
    if unsaved:
        say(runs.NO_CHECKPOINT.format(name))
        if not yes and sys.stdin.isatty() and not typer.confirm("Stop it?", err=True):
            raise CancelledError(f"{name} goes on.")
    say(f"{name}: {runs.stop(run)}")


@train.command()
def attach(
    path: Annotated[str, typer.Argument(help="A log, a file of metrics, or a trainer's folder.")],
    name: NewName = "",
    host: Host = "",
) -> None:
    """Watch a run that was started elsewhere."""
    print_attached(runs.attach(path, name, host))


@train.command()
def remove(name: Name) -> None:
    """Take a run off the list. If it lives in the data folder, this deletes its checkpoints."""
    runs.remove(runs.find_run(name))


@train.command("recipes")
def show_recipes(
    name: Annotated[str, typer.Argument(help="Show this recipe's settings.")] = "",
    changes: Changes = None,
    save_as: Annotated[str, typer.Option(help="Save it as a recipe of yours.")] = "",
    as_json: Json = False,
) -> None:
    """List the recipes, show one, or save a changed copy."""
    if not name and (changes or save_as):
        raise UsageError("Name the recipe to start from.")
    with Reporter():
        if name:
            found = [recipes.find_recipe(name).changed(key_values("--set", changes))]
        else:
            found = recipes.list_recipes()
        if save_as:
            say(f"Saved {recipes.save_recipe(found[0], save_as)}")
        elif as_json:
            print_json([vars(recipe) for recipe in found])
        elif name:
            rows = [(k, found[0].values[k], s.help) for k, s in found[0].settings.items()]
            print_table(("Setting", "Value", "Meaning"), rows)
        else:
            print_table(("Recipe", "What it does"), [(r.name, r.description) for r in found])


@train.command()
def prepare(
    iground_jsonl: Annotated[Path, typer.Option("--iground_jsonl")],
    clips_dir: Annotated[Path, typer.Option("--clips_dir")],
    output_metadata: Annotated[Path, typer.Option("--output_metadata")],
    dataset_base_path: Annotated[Path, typer.Option("--dataset_base_path")],
    mask_root_dir: Annotated[Path | None, typer.Option("--mask_root_dir")] = None,
    min_instances: Annotated[int, typer.Option("--min_instances", min=1)] = 1,
    max_instances: Annotated[int, typer.Option("--max_instances", max=flags.MAX_INSTANCES)] = 5,
    mask_pattern: Annotated[str, typer.Option("--mask_pattern")] = flags.MASK_PATTERN,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Even if it is up to date.")] = False,
    as_json: Json = False,
) -> None:
    """Turn iGround annotations, clips and masks into the trainer's metadata."""
    from workers.training.instancev.prepare import Preparation, prepare

    places = (iground_jsonl, clips_dir, mask_root_dir, output_metadata, dataset_base_path)
    options = Preparation(*places, min_instances, max_instances, mask_pattern)
    with Reporter() as reporter:
        summary = prepare(options, rebuild=rebuild)
        reporter.clear()
        if as_json:
            print_json(vars(summary))
        else:
            print(summary)


def _resume(resume: bool | None, path: str) -> Resume | str:
    if path and resume is False:
        raise UsageError("Give --no-resume or --resume-from, not both.")
    return path or {None: Resume.IF_POSSIBLE, True: Resume.NEWEST, False: Resume.NO}[resume]
