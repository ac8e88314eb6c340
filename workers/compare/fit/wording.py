"""How the command and the window both tell what a fit found."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from workers.compare.fit.choices import key_lines
from workers.compare.fit.request import Fit
from workers.compare.wording import figure
from workers.core.text import counted, first_few


def headline(fit: Fit) -> str:
    if fit.verdict == "unexplained":
        return "No setting of the card explains what your pipeline saved."
    if fit.verdict == "ambiguous":
        return "What your pipeline saved has several explanations, which cannot be told apart."
    if fit.verdict == "same":
        if fit.exact:
            return "Nothing differs: the card reproduces what your pipeline saved."
        return "No setting differs: the card comes close to what your pipeline saved."
    topics = [found.topic[0].lower() + found.topic[1:] for found in fit.differences]
    listed = " and ".join(filter(None, (", ".join(topics[:-1]), topics[-1])))
    return f"Your pipeline differs from the card in its {listed}."


def advice(fit: Fit) -> str:
    if fit.objection:
        return fit.objection
    if fit.verdict == "unexplained":
        return (
            "Check that both run the same model file on the same frames. The tensor that your "
            "pipeline feeds the graph shows any mean and std, and settles the pre-processing."
        )
    if fit.verdict == "ambiguous":
        return "Save more frames, with scores; or the raw outputs, or the input tensor."
    if not fit.exact:
        return (
            "The numbers are not identical. So small a remainder comes from another precision, "
            "image decoder or rounding in the resize, or from a difference that was not tried."
        )
    return "With these keys, the card reproduces what it saved." if fit.differences else ""


def headings(fit: Fit) -> tuple[str, ...]:
    theirs = "Your pipeline" if fit.settled else "Closest, but unproven"
    return "Setting", "The card", theirs, "Card keys"


def rows(fit: Fit) -> list[tuple[str, ...]]:
    return [(d.topic, d.card, d.pipeline, key_lines(d.changes, "; ")) for d in fit.differences]


def remarks(fit: Fit) -> list[str]:
    figures = f"Agreement on {counted(fit.frames, 'frame')}: {figure(fit.before)}"
    if fit.differences:
        figures += f" as the card is, {figure(fit.after)} with these keys"
    ties = (
        f"{tie.topic}: these frames cannot tell {tie.taken} from {first_few(tie.others, 4)}."
        for tie in fit.ties
    )
    return [f"{figures}.", *ties, *fit.notes]


def fit_json(fit: Fit) -> dict[str, Any]:
    """`changes`, `after` and `differences` hold only what explains the outputs."""
    unexplained = fit.verdict == "unexplained"
    closest = {"changes": fit.closest, "agreement": fit.after, "residual": fit.residual_after}
    return {
        "changes": fit.changes,
        "before": fit.before,
        "after": fit.before if unexplained else fit.after,
        "verdict": fit.verdict,
        "exact": fit.exact,
        "summary": f"{headline(fit)} {advice(fit)}".strip(),
        "differences": [] if unexplained else [asdict(found) for found in fit.differences],
        "ties": [asdict(tie) for tie in fit.ties],
        "closest": closest if unexplained and fit.closest else None,
        "residual_before": fit.residual_before,
        "residual_after": fit.residual_before if unexplained else fit.residual_after,
        "frames": fit.frames,
        "inferences": fit.inferences,
        "notes": list(fit.notes),
    }
