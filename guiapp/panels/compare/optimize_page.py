"""The Optimize page: search for the fastest file that holds, pick a candidate, and export it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from PySide6.QtCore import Signal

from guiapp.panel import Panel
from guiapp.panels.compare.candidates_view import CandidatesView
from guiapp.panels.compare.job_page import JobPage
from guiapp.panels.compare.optimize_form import OptimizeForm
from guiapp.panels.compare.state import CompareState
from guiapp.state.jobs import Job
from guiapp.state.selection import Scope
from guiapp.widgets.controls import ElidedLabel, Grow, button, column, plain_tip, row
from guiapp.widgets.files import ask_save_file
from guiapp.widgets.messages import EmptyState
from workers.compare.live import LiveEngines
from workers.compare.optimize import delivery, wording
from workers.compare.optimize.request import (
    MEND_JOB,
    OPTIMIZE_JOB,
    Mended,
    MendRequest,
    OptimizeRequest,
    Standing,
)
from workers.compare.plan import model_title
from workers.compare.wording import letter
from workers.core.specs import EngineSpec, ModelSpec
from workers.core.text import file_stem
from workers.engine.export import Exported, ExportRequest, export_onnx
from workers.graph.variants.saved import check_name
from workers.rpc.job import run_in_child


@dataclass(frozen=True)
class _Kept:
    place: int
    engine: EngineSpec


@dataclass(eq=False)
class _Asked:
    """The search whose candidates are shown."""

    model: ModelSpec
    settings: dict[str, Any]
    name: str  # from which those of its variants are made
    engine: EngineSpec | None  # that it mends
    kept: dict[int, EngineSpec] = field(default_factory=dict)  # the candidates that are saved


class OptimizePage(JobPage):
    saved = Signal(object, object)  # the new EngineSpec, and its ModelSpec
    again_wanted = Signal(object)  # the Mended, or the Standing

    def __init__(
        self,
        panel: Panel,
        state: CompareState,
        engines: LiveEngines,
        scope: Callable[[], Scope | None],
    ) -> None:
        super().__init__(panel, state, engines)
        self._scope = scope
        self._asked: _Asked | None = None
        self.mended: Mended | None = None
        self.run = button("Optimize", self.search, icon="speedometer", primary=True)
        self.form = OptimizeForm(state, self.run)
        self.candidates = CandidatesView()
        self.picked = ElidedLabel(role="muted")
        self.use = button(
            "Use", self._use, tip="Save the picked candidate, and add it as an engine"
        )
        self.again = button(
            "Compare again", self._again, tip="Sweep the frames that played no part in the search"
        )
        self.export = button("Export ONNX…", self.export_onnx, icon="export")
        self._empty = EmptyState("speedometer", "")
        last = row(Grow(self.picked), self.use, self.again, self.export)
        parts = (
            self.form,
            self.progress,
            self.banner,
            Grow(self.candidates),
            Grow(self._empty),
            last,
        )
        self.setLayout(column(*parts, margin=10, gap=6))
        for signal in (state.busy_changed, state.results_changed, self.candidates.picked_changed):
            signal.connect(self._refresh)
        for signal in (state.setup_changed, state.inspected_changed):
            signal.connect(self._engine_changed)
        self.form.engines.currentIndexChanged.connect(self._refresh)
        self.selection.folder_changed.connect(self._forget)
        self._refresh()

    @property
    def standing(self) -> Standing:
        return self.candidates.standing

    def search(self) -> None:
        state, scope, form = self.state, self._scope(), self.form
        plan, model, engine = state.live_plan, state.contender.model, state.contender.engine
        swept = state.results.comparison.plan.sets if state.results else ()
        if not (swept or scope):
            self.ask_for_frames()
            return
        if model is None or engine is None:
            remedy = "Compare A against an engine that runs the model."
            self.banner.show_warning("Saved outputs cannot be optimized.", remedy)
            return
        chosen = state.results.comparison.plan if state.results else scope
        skipped = chosen.skipped if chosen else ()
        typed = form.name.text().strip()
        asked = _Asked(model, plan.settings, typed or form.name.placeholderText(), None)
        wish: MendRequest | OptimizeRequest = OptimizeRequest(
            *(model, swept, form.target.value(), (), form.hosts),
            settings=plan.settings,
            threshold=plan.threshold,
            budget=form.budget,
        )
        if form.mending:
            wish, asked.engine = self._mend_request(model, engine), engine
        calibration = self.calibration(()) if plan.calibration or state.calibration else None

        def events() -> Iterator[Any]:
            name = check_name(typed) if typed else delivery.unused_name(asked.name)
            frames = swept or tuple(scope.frame_sets() if scope else ())
            request = replace(
                wish, frames=frames, skipped=skipped, calibration=calibration and calibration()
            )
            if isinstance(request, MendRequest):
                yield from run_in_child(MEND_JOB, replace(request, name=name))
                return
            for event in run_in_child(OPTIMIZE_JOB, request):
                yield event
                if isinstance(event, Standing) and event.finished and event.best is not None:
                    yield _Kept(event.best, delivery.keep(event, event.best, name))

        title = f"Mend {engine}" if form.mending else f"Optimize {model_title(model)}"
        if job := self.start("search", title, events, self._heard):
            self._forget()
            self._asked = asked
            job.ended.connect(lambda: self._ended(job))

    def export_onnx(self) -> None:
        """Of the picked candidate, or else of the inspected engine."""
        if (place := self._usable_pick()) is not None and self._asked is not None:
            asked, standing, candidate = self._asked, self.standing, self.standing.candidates[place]
            assert candidate.engine is not None
            saved = asked.kept.get(place) or candidate.engine
            if path := self._ask_path(asked.model, saved):

                def picked() -> Iterator[Any]:
                    yield (kept := self._keep(asked, standing, place))
                    yield from export_onnx(
                        delivery.export_request(
                            standing, place, asked.model, kept.engine, path, asked.settings
                        )
                    )

                self.start("export", f"Export {path.name}", picked, self._heard)
            return
        frame, plan, chosen = self.selection.frame, self.state.setup, self.state.contender
        model, engine = chosen.model, chosen.engine
        if frame is None or model is None or engine is None:
            return
        if (output := self._ask_path(model, engine)) is None:
            return
        frames = self.state.frames_at(frame.ref)
        calibration = self.calibration(frames)

        def inspected() -> Iterator[Any]:
            return export_onnx(
                ExportRequest(model, engine, output, frames, plan.settings, calibration())
            )

        self.start("export", f"Export {output.name}", inspected, self._heard)

    def _mend_request(self, model: ModelSpec, engine: EngineSpec) -> MendRequest:
        state, form, plan = self.state, self.form, self.state.live_plan
        count, first = 0 if form.repairing else form.worst.value(), plan.contenders[0]
        worst = state.worst_of_inspected(count)
        return MendRequest(
            *(model, engine, "", ()),
            target=None if form.by_hand.isChecked() else form.target.value(),
            keep_fp32=state.kept,
            add_frames=worst,
            add_worst=0 if worst else count,
            reference=first.engine if first.model == model else None,
            settings=plan.settings,
            threshold=plan.threshold,
            budget=form.budget,
            integer_only=form.repairing and form.integer_only.isChecked(),
        )

    def _ask_path(self, model: ModelSpec, engine: EngineSpec) -> Path | None:
        name = f"{file_stem(model_title(model))}-{engine.variant}.onnx"
        return ask_save_file(self, "Export ONNX", name, "ONNX (*.onnx)")

    def _use(self) -> None:
        if (place := self._usable_pick()) is not None and (asked := self._asked) is not None:
            standing = self.standing

            def events() -> Iterator[_Kept]:
                yield self._keep(asked, standing, place)

            self.start("saving", f"Save {standing.candidates[place].title}", events, self._heard)

    @staticmethod
    def _keep(asked: _Asked, standing: Standing, place: int) -> _Kept:
        """Runs in a job."""
        known = asked.kept.get(place)
        return _Kept(
            place, known or delivery.keep(standing, place, delivery.unused_name(asked.name))
        )

    def _usable_pick(self) -> int | None:
        """The steps of a repair are shown, but only its result can be had."""
        place = self.candidates.picked
        return place if place is not None and self.standing.candidates[place].engine else None

    def _heard(self, event: Standing | Mended | _Kept | Exported) -> None:
        if isinstance(event, Exported):
            self._show_exported(event)
        elif (asked := self._asked) is None:
            return  # another folder was opened
        elif isinstance(event, Standing):
            self.candidates.show_standing(event)
            if event.finished and asked.engine is None:
                self._show_result(wording.headline(event), wording.details(event), event.met)
        elif isinstance(event, _Kept):
            asked.kept[event.place] = event.engine
            self.saved.emit(event.engine, asked.model)
            self.candidates.pick(event.place)
        elif asked.engine is not None:
            self.mended, result = event, event.engine
            engine = replace(asked.engine, variant=result.variant, file=result.file)
            self.saved.emit(engine, asked.model)
            if self.standing.best is not None:
                asked.kept[self.standing.best] = engine
            self.candidates.pick(self.standing.best)
            self._show_result(*wording.of_mend(event), event.met)
        self._refresh()

    def _ended(self, job: Job) -> None:
        standing = self.standing
        if standing.best is None or job.state == "done" or (self._asked and self._asked.kept):
            return
        self.candidates.pick(standing.best)
        if job.state == "cancelled":
            text = f"Stopped. The best so far is {standing.candidates[standing.best].title}."
            self.banner.show_warning(text, " ".join([wording.summary(standing), *standing.notes]))

    def _show_result(self, text: str, details: str, met: bool) -> None:
        (self.banner.show_info if met else self.banner.show_warning)(text, details)

    def _show_exported(self, exported: Exported) -> None:
        self.workspace.say(f"Saved {', '.join(map(str, exported.files.values()))}")
        notes = " ".join(exported.notes)
        if exported.with_card is None:
            self.banner.show_warning("Exported with no model card.", notes)
        else:
            text = f"Exported {exported.with_card.name} with its model card inside."
            self.banner.show_info(text, notes or "Drop it on the window to open it.")

    def _again(self) -> None:
        self.again_wanted.emit(self.mended or self.standing)

    def _engine_changed(self) -> None:
        """Whichever was chosen last, an engine or a candidate, is the one to export."""
        self.candidates.pick(None)

    def _forget(self) -> None:
        self._asked = self.mended = None
        self.candidates.show_standing(Standing(None, ()))
        self._refresh()

    def _refresh(self) -> None:
        state, standing, place = self.state, self.standing, self._usable_pick()
        idle, picked = not state.busy, None if place is None else standing.candidates[place]
        if place is None or picked is None:
            inspected = f"{letter(state.inspected)}: {state.setup.labels[state.inspected]}"
            said = self.mended.changes if self.mended else [f"Export writes {inspected}."]
            self.picked.setText(" ".join(said))
            self.export.setToolTip(plain_tip(f"The graph of {inspected}"))
        else:
            kept = self._asked.kept.get(place) if self._asked else None
            saved = [f"Saved as {kept}."] if kept and picked.variant else []
            self.picked.setText(" ".join([*saved, *picked.changes]))
            self.export.setToolTip(plain_tip(f"The graph of {picked.title}"))
        self.run.setEnabled(idle)
        self.use.setEnabled(idle and picked is not None)
        self.export.setEnabled(idle and (picked is None or picked.has_file))
        self.again.setEnabled(idle and (self.mended is not None or standing.finished))
        self.candidates.setVisible(bool(standing.candidates))
        self._empty.setHidden(bool(standing.candidates))
        frames = "the open comparison's frames" if state.results else "the frames set for Sweep"
        hint = f"The search tunes on half of {frames}, and is checked on the other half."
        question = "What makes it agree?" if self.form.mending else "Which file is the fastest?"
        self._empty.set_text(question, hint)
