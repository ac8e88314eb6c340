"""The layer trace of one frame. It loads both engines here, so run it through `run_in_child`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workers.compare.tracing.results import NodeDetail, Trace
from workers.core.errors import EngineUnavailableError, UsageError
from workers.core.frames import FrameRef
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.evaluator import Evaluator
from workers.engine.session import Calibration
from workers.models.files.kinds import is_graph_file
from workers.tasks import get_task

if TYPE_CHECKING:
    from workers.compare.causes.trials import Sample
    from workers.compare.tracing.file_tracer import FileTracer
    from workers.compare.tracing.tracer import Tracer
    from workers.engine.loaded import LoadedEngine
    from workers.models.base import Arrays, Graph

TRACE_JOB = f"{__name__}:trace"
NODE_JOB = f"{__name__}:inspect"


@dataclass(frozen=True)
class TraceRequest:
    model: ModelSpec
    reference: EngineSpec
    other: EngineSpec
    frames: tuple[FrameRef, ...]  # one; a pair for a matcher
    settings: dict[str, Any] = field(default_factory=dict, hash=False)  # for `Model.predict`
    calibration: Calibration | None = None  # the sweep's own, so that the same graph is traced
    graph: str = ""  # the model's main graph by default
    threshold: float = 0.5
    other_model: ModelSpec | None = None  # where the other engine has a card of its own
    swept_key: str = ""  # the other engine's in a comparison, to tell whether it has changed
    trials: int | None = None  # the most edited graphs to run for causes; by default, by its size


@dataclass(frozen=True)
class NodeRequest:
    trace: TraceRequest
    node: str
    export_to: Path | None = None  # a folder for its subgraph and inputs


@dataclass
class _Setup:
    tracer: Tracer | FileTracer
    graphs: tuple[str, ...]
    actuals: list[str]
    agreement: float | None
    output_error: float
    notes: list[str]
    sample: Sample
    evaluator: Evaluator
    own_inputs: Arrays  # what the other side's own card feeds its graph
    calibration: tuple[str, ...]


def trace(request: TraceRequest) -> Iterator[Trace]:
    from workers.compare.causes.cards import with_card_causes
    from workers.compare.causes.divergence import traced_error
    from workers.compare.causes.finder import explain
    from workers.compare.tracing.tracer import Tracer

    with _set_up(request) as setup:
        tracer, notes, plain = setup.tracer, setup.notes, setup.output_error
        nodes = tracer.trace()
        traced, reproduces = traced_error(tracer.output_errors, plain)
        found = explain(tracer, nodes, [setup.sample], setup.evaluator, plain, request.trials)
        if request.other_model is not None and isinstance(tracer, Tracer):
            found = with_card_causes(found, tracer, setup.evaluator, setup.sample, setup.own_inputs)
    if not reproduces:
        notes.append(
            f"The traced run does not show the same fault: its output error is {traced:.3g}, "
            f"against {plain:.3g} untraced. Exposing tensors has changed how the runtime fuses "
            "nodes, so the fault may lie in a fused kernel rather than in a node of the table."
        )
    if tracer.unpaired:
        notes.append(
            f"{tracer.unpaired} of the original's tensors are not in the other graph; "
            "their error counts in the next row."
        )
    yield Trace(
        *(tracer.other.graph.name, setup.graphs, setup.actuals[0], setup.actuals[1], tuple(nodes)),
        *(setup.agreement, plain, traced, reproduces, (*found.notes, *notes)),
        *(found.causes, found.first_divergence, setup.calibration),
    )


def inspect(request: NodeRequest) -> Iterator[NodeDetail]:
    from workers.compare.tracing.file_tracer import FileTracer
    from workers.compare.tracing.node import inspect_node

    with _set_up(request.trace) as setup:
        if isinstance(setup.tracer, FileTracer):
            detail = setup.tracer.inspect(request.node, request.export_to)
        else:
            detail = inspect_node(setup.tracer, request.node, request.export_to)
    yield detail


def traceable_reference(stack: ExitStack, engine: LoadedEngine, model: ModelSpec) -> LoadedEngine:
    """`engine`, or the same fp32 graph on ONNX Runtime if it cannot expose tensors."""
    from workers.engine.loaded import LoadedEngine

    if not engine.setup.backend.no_trace_reason:
        return engine
    if engine.setup.precision != "fp32":
        raise _cannot_trace(engine)
    spec = EngineSpec("onnxruntime", file=engine.setup.spec.file)
    return stack.enter_context(LoadedEngine(model, spec))


def _cannot_trace(engine: LoadedEngine) -> EngineUnavailableError:
    setup = engine.setup
    return EngineUnavailableError(
        f"{setup.spec} cannot be traced: {setup.backend.no_trace_reason.rstrip('.')}.",
        "Trace the same precision on onnxruntime or openvino.",
    )


def _require_same_shapes(ours: Arrays, theirs: Arrays) -> None:
    shapes = [[list(array.shape) for array in inputs.values()] for inputs in (ours, theirs)]
    if shapes[0] != shapes[1]:
        raise UsageError(
            f"One card feeds its graph {shapes[0]} and the other {shapes[1]}, so their tensors "
            "cannot be paired.",
            "Give both the same size, or hold their results against each other with `compare`.",
        )


@contextmanager
def _set_up(request: TraceRequest) -> Iterator[_Setup]:
    from workers.compare.causes.trials import Sample
    from workers.compare.tracing.file_tracer import FileTracer
    from workers.compare.tracing.measure import output_error
    from workers.compare.tracing.sides import open_side
    from workers.compare.tracing.tracer import Tracer
    from workers.engine.edited_graphs import GraphRun, record_runs
    from workers.engine.loaded import LoadedEngine
    from workers.media.inputs import read_frame
    from workers.models.files.ready import is_readable

    images = [read_frame(ref).pixels for ref in request.frames]
    settings, notes = request.settings, []
    with ExitStack() as stack:
        asked, other = (
            stack.enter_context(LoadedEngine(model, spec, request.calibration))
            for model, spec in (
                (request.model, request.reference),
                (request.other_model or request.model, request.other),
            )
        )
        if len(images) != (size := get_task(request.model.task).images_per_sample):
            count = "two frames" if size == 2 else "one frame"
            raise UsageError(f"A trace of {request.model.task} takes {count}.")
        if other.setup.backend.no_trace_reason:
            raise _cannot_trace(other)
        reference = traceable_reference(stack, asked, request.model)
        if reference is not asked:
            notes.append(
                f"{asked.setup.spec.backend} cannot expose tensors, so the reference is its fp32 "
                "graph on onnxruntime."
            )

        expected, runs = record_runs(reference, images, settings)
        graphs = tuple(dict.fromkeys(graph.name for graph, _, _ in runs))
        main = reference.model.main_graph
        name = request.graph or (main if main in graphs else next(iter(graphs), ""))
        if name not in graphs:
            ran = ", ".join(graphs) or "none"
            raise UsageError(f"This frame ran no graph {name!r}.", f"It ran: {ran}.")
        run = next(run for run in runs if run[0].name == name)
        reference.release()

        evaluator = Evaluator(request.model.task, settings, request.threshold)
        fed: dict[str, Arrays] = {}

        def noting(graph: Graph, inputs: Arrays) -> Arrays:
            fed.setdefault(graph.name, inputs)
            return other.run(graph, inputs)

        outcome = evaluator.run(other.send, images)
        agreed = None if outcome.result is None else evaluator.judge(expected, outcome.result).value
        if outcome.error is not None:
            notes.append(outcome.error.message)
        other_graph, own_inputs = run[0], run[1]
        if request.other_model is not None:  # its own card may feed it otherwise
            evaluator.run(lambda wish: other.send(wish, noting), images)
            other_graph, own_inputs = other.graph_named(name), fed[name]
        tracer: Tracer | FileTracer
        files = reference.builder.file(run[0]).path, other.builder.file(other_graph).path
        if any(map(is_readable, files)) and all(map(is_graph_file, files)):
            own_run: GraphRun = other_graph, own_inputs, {}
            tracer = FileTracer(open_side(reference, run), open_side(other, own_run))
            plain = tracer.plain_error
            notes += tracer.notes()
        else:
            _require_same_shapes(run[1], own_inputs)
            plain = output_error(other.run(other_graph, run[1]), run[2])
            other.release()
            tracer = Tracer(reference, other, run, other_graph)
            if tracer.other.is_converted:
                notes.append(
                    "Its integer operators are traced as the Q/DQ pairs that they stand for."
                )
        if not tracer.paired:
            alike = ", and no like tensors" * isinstance(tracer, FileTracer)
            raise UsageError(
                f"The two graphs share no node or tensor names{alike}, so none can be paired."
            )
        if request.swept_key not in ("", other.info.key):
            notes.append("The model, its file or the runtime has changed since the comparison ran.")
        calibration = tuple(other.actual().details.get("calibration", ()))
        if str(request.frames[0]) in calibration:
            notes.append(
                "This frame is one of those calibrated on, so it hides clipping that others suffer."
            )
        actuals = [str(engine.actual()) for engine in (reference, other)]
        yield _Setup(
            *(tracer, graphs, actuals, agreed, plain, notes),
            *(Sample(images, expected, run), evaluator, own_inputs, calibration),
        )
