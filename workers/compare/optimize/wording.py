"""How the window and the commands both describe a search."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from workers.compare.optimize.request import Candidate, Mended, Score, Standing
from workers.compare.wording import figure, milliseconds
from workers.core.specs import EngineSpec
from workers.core.text import counted, first_few
from workers.graph.variants import recipe as recipes
from workers.graph.variants.recipe import Recipe
from workers.graph.variants.saved import SavedVariant

_METHODS = {
    recipes.FUSE: "int8 between convolutions too",
    recipes.EQUALIZE: "equalised channels",
    recipes.EQUALIZE_MORE: "channels equalised wherever it helps",
    recipes.CLIP: "ranges chosen by their error",
    recipes.ROUND: "rounding errors that cancel",
    recipes.CORRECT_BIAS: "corrected biases",
}


def times(speedup: float | None) -> str:
    return "–" if speedup is None else f"{speedup:.2f}x"


def title(engine: EngineSpec, recipe: Recipe | None, kept: int, *, recalibrated: bool) -> str:
    """The engine, and how the candidate differs from its variant."""
    short = replace(engine, file=Path(engine.file.name)) if engine.file else engine
    parts = [str(short), *["recalibrated"] * recalibrated]
    if recipe is not None and recipe.methods:
        usual, own = recipes.DEFAULT_METHODS, recipe.methods
        parts += [method for method in own if method not in usual]
        parts += [f"no {m}" for m in usual if not any(method.startswith(m) for method in own)]
    return ", ".join([*parts, *([f"{counted(kept, 'node')} in fp32"] if kept else [])])


def changes(
    engine: EngineSpec, variant: SavedVariant | None, kept: Sequence[str], work: float
) -> tuple[str, ...]:
    if variant is None:
        if engine.variant == "fp32":
            return ("The graph is unchanged.",)
        return (f"The graph is unchanged: {engine.backend} applies {engine.variant} itself.",)
    text = f"Lowered to {Recipe(variant.kind).label}"
    if variant.calibration:
        text += f", calibrated on {counted(len(variant.calibration), 'frame')}"
    said = [f"{text}."]
    if variant.methods:
        said.append(f"Methods: {', '.join(_METHODS.get(m, m) for m in variant.methods)}.")
    if given := variant.keep_fp32[: len(variant.keep_fp32) - len(kept)]:
        said.append(f"Kept in fp32, as asked: {first_few(given)}.")
    if kept:
        share = f"{work:.0%}" if work >= 0.01 else "under 1%"
        nodes = counted(len(kept), "node")
        said.append(f"Left {nodes} in fp32, with {share} of the work: {first_few(kept)}.")
    return tuple(said)


def agreement(score: Score, *, apart: bool = True) -> str:
    """`0.984 (95% interval 0.971 to 0.997) on 24 held-out frames`."""
    frames = counted(score.frames, "held-out frame" if apart else "frame")
    if score.interval is None:
        return f"{figure(score.agreement)} on {frames}"
    low, high = map(figure, score.interval)
    return f"{figure(score.agreement)} (95% interval {low} to {high}) on {frames}"


def rough_agreement(candidate: Candidate) -> str:
    """On the tuning frames, with its standard error."""
    error = candidate.standard_error
    return figure(candidate.agreement) + (f" ± {error:.3f}" if error and error >= 5e-4 else "")


def role(standing: Standing, place: int) -> str:
    candidate = standing.candidates[place]
    roles = {
        "best": place == standing.best,
        "enough": candidate.enough and place != standing.best,
        "no file": not candidate.has_file,
    }
    return ", ".join(word for word, applies in roles.items() if applies)


def headline(standing: Standing) -> str:
    assert standing.best is not None
    best = standing.candidates[standing.best].title
    if standing.met:
        return f"The fastest that meets {standing.target:g} is {best}."
    return f"Nothing was shown to meet {standing.target:g}. The best is {best}."


def details(standing: Standing) -> str:
    return " ".join([summary(standing), *remarks(standing)])


def of_mend(mended: Mended) -> tuple[str, str]:
    """A headline, and the rest."""
    before, after, said = mended.before, mended.after, []
    if after.frames:
        was = f"failed on {before.failed}" if before.failed else f"was {figure(before.agreement)}"
        said.append(f"It agrees at {agreement(after, apart=mended.apart)}; before, it {was}.")
        own, theirs = (milliseconds(score.median_ms) for score in (after, mended.reference))
        said.append(f"A frame takes {own}, and {theirs} on the reference.")
    text = (
        f"Saved the variant {mended.engine.variant}{'' if mended.met else ', which falls short'}."
    )
    return text, " ".join(filter(None, [*said, mended.limit, *mended.notes]))


def summary(standing: Standing) -> str:
    """The best candidate's speed and agreement, in a sentence."""
    assert standing.best is not None
    best = standing.candidates[standing.best]
    if standing.score is None:
        frames = counted(best.frames, "tuning frame")
        text = f"It agrees at {figure(best.agreement)} on {frames}, and was not checked on others"
    elif standing.score.frames:
        text = f"It agrees at {agreement(standing.score, apart=standing.apart)}"
    else:
        text = "Its agreement is unknown"
    if standing.baseline is None or best.speedup is None:
        return f"{text}."
    if standing.baseline == standing.best:
        return f"{text}. It is the fastest fp32 engine."
    baseline = standing.candidates[standing.baseline].title
    return f"{text}. It runs at {times(best.speedup)} the speed of {baseline}."


def remarks(standing: Standing) -> list[str]:
    """All else that the user should read."""
    said = [standing.limit] if standing.limit else []
    if standing.beside is not None:
        other = standing.candidates[standing.beside]
        said.append(
            f"{other.title} is faster, at {times(other.speedup)}, and agrees at "
            f"{figure(other.agreement)} on the tuning frames. No ONNX file can hold that: ask its "
            "runtime for it."
        )
    return [*said, *standing.notes]
