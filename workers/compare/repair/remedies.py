"""The edits that may cure each kind of cause, and how to say what they did."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from workers.compare.repair.survey import Survey
from workers.compare.tracing import results as kinds
from workers.compare.tracing.results import Cause
from workers.core.text import counted, first_few
from workers.graph.repair import head
from workers.graph.repair.edits import Edit, Requantize, Rescale, RestoreBias, Undo
from workers.graph.repair.sites import QuantizedGraph, Site

NEXT_TO_NOTHING = 0.005  # of the arithmetic
_UNLIKE = 4  # times apart, for two ranges to need a scale each


@dataclass(frozen=True)
class Remedy:
    edits: tuple[Edit, ...]
    sentence: str
    floats: tuple[str, ...] = ()  # the nodes that it takes out of int8
    splits: tuple[str, ...] = ()  # the Concat nodes whose inputs become outputs


class Remedies:
    def __init__(self, graph: QuantizedGraph, survey: Survey, *, narrow: bool) -> None:
        """`narrow` is for a device whose int8 sums overflow with 8-bit weights."""
        self._graph, self._survey, self._narrow = graph, survey, narrow
        self._activations = [s for s in graph.sites.values() if s.role == "activation"]
        self._tail = head.tail(graph.model)

    def work(self, nodes: Iterable[str]) -> float:
        return sum(self._survey.work.get(name, 0) for name in set(nodes))

    def for_cause(self, cause: Cause) -> list[Remedy]:
        """The mildest first. The last takes the nodes out of int8, whatever the kind."""
        nodes = cause.nodes or (cause.node,)
        at_fault = [site for site in self._activations if site.tensor == cause.tensor != ""]
        own = [site for site in self._activations if site.node in nodes]
        pairs = self._tied(at_fault or own)
        where = cause.node
        if cause.kind == kinds.SHARED_SCALE:
            why = f"at {where}, whose one scale served values of unlike ranges"
            found = [self._unrounded(pairs, why), self.split_head(nodes)]
        elif cause.kind == kinds.CLIPPING:
            found = [self._rescaled(pairs, f"at {where}, which clipped")]
        elif cause.kind == kinds.BIAS:
            found = [self._biases(nodes)]
        elif cause.kind == kinds.ROUNDING:
            loose = [site for site in pairs if self._is_loose(site)]
            found = [self._rescaled(loose, f"at {where}"), self._unrounded(pairs, f"at {where}")]
        else:
            narrow = self._narrow or cause.kind != kinds.COARSE_WEIGHTS
            found = [self._requantized(nodes, narrow=narrow)]
        return [remedy for remedy in (*found, self.in_float(nodes)) if remedy.edits]

    def for_whole_graph(self) -> Iterator[Remedy]:
        """For harm that is spread too thinly for any one node to be blamed."""
        found = [
            self._requantized(self._survey.work, narrow=self._narrow),
            self._unrounded(self._after_layers(), "in the head, after the last layers"),
            self.split_head(),
            self._rescaled(self._activations, "throughout"),
        ]
        return (remedy for remedy in found if remedy.edits)

    def split_head(self, blamed: Collection[str] = ()) -> Remedy:
        """At each of the last Concat nodes that joins unlike ranges, or is blamed for that."""
        mixed = list(blamed)
        for name, node in self._tail.items():
            if node.op_type == "Concat":
                parts = [self._graph.giving.get(tensor) for tensor in node.input]
                spans = [span for site in parts if site and (span := self._span(site))]
                mixed += [name] if spans and max(spans) > _UNLIKE * min(spans) else []
        return self._split(mixed)

    def in_float(self, nodes: Collection[str]) -> Remedy:
        """With the original's weights. An input that other nodes share stays rounded."""
        graph = self._graph
        sites = [
            site
            for site in graph.sites.values()
            if site.node in nodes or (site.readers and all(r in nodes for r in site.readers))
        ]
        edits: list[Edit] = [Undo(site.key) for site in sites]
        edits += [RestoreBias(n) for n in nodes if sites and graph.float_bias(n) is not None]
        names = [name for name in graph.nodes if name in nodes]
        sentence = f"Left {counted(len(names), 'node')} in float: {first_few(names)}."
        return Remedy(tuple(edits), sentence, self._touched(sites))

    def blocks(self, count: int) -> list[Remedy]:
        """The graph in runs of neighbouring layers, each with what lies between them."""
        used = {name for s in self._graph.sites.values() for name in (s.node, *s.readers)}
        runs: list[list[str]] = [[] for _ in range(count)]
        layers, passed = len(self._survey.work), -1
        for name in self._graph.nodes:
            passed += name in self._survey.work
            if name in used:
                runs[max(passed, 0) * count // max(layers, 1)].append(name)
        return [remedy for run in runs if (remedy := self.in_float(run)).edits]

    def _unrounded(self, sites: Sequence[Site], where: str) -> Remedy:
        sentence = f"Removed {counted(len(sites), 'Q/DQ pair')} {where}."
        return Remedy(tuple(Undo(site.key) for site in sites), sentence, self._touched(sites))

    def _rescaled(self, sites: Sequence[Site], where: str, apart: Collection[str] = ()) -> Remedy:
        """Pairs that shared a grid still do, so that no runtime has to round between them."""
        edits: dict[str, Rescale] = {}
        for site in sites:
            if site.key not in edits and site.axis is None:
                group = self._graph.tied(site, apart)
                if seen := [self._survey.ranges[s.key] for s in group if self._span(s)]:
                    low, high = min(low for low, _ in seen), max(high for _, high in seen)
                    edits |= {s.key: Rescale(s.key, low, high) for s in group}
        sentence = f"Gave {counted(len(edits), 'Q/DQ pair')} {where} the range that was measured."
        return Remedy(tuple(edits.values()), sentence)

    def _requantized(self, nodes: Collection[str], *, narrow: bool) -> Remedy:
        graph = self._graph
        weights = [s for s in graph.sites.values() if s.role == "weight" and s.node in nodes]
        # With no original, rounding twice helps only against overflow.
        weights = [site for site in weights if narrow or graph.exact(site) is not None]
        which = weights[0].node if len(weights) == 1 else counted(len(weights), "layer")
        bits = ", in 7 bits so that int8 sums cannot overflow" if narrow else ""
        sentence = f"Rounded the weights of {which} again, with a scale for each channel{bits}."
        return Remedy(tuple(Requantize(site.key, narrow) for site in weights), sentence)

    def _biases(self, nodes: Collection[str]) -> Remedy:
        graph = self._graph
        sites = [s for s in graph.sites.values() if s.role == "bias" and s.node in nodes]
        edits: list[Edit] = [Requantize(s.key) for s in sites if graph.exact(s) is not None]
        edits += [RestoreBias(name) for name in nodes if graph.float_bias(name) is not None]
        return Remedy(tuple(edits), f"Took the bias of {first_few(list(nodes))} from the original.")

    def _split(self, nodes: Collection[str]) -> Remedy:
        graph = self._graph
        concats = [n for n, node in self._tail.items() if n in nodes and node.op_type == "Concat"]
        after = head.downstream(graph.model, concats)
        edits: list[Edit] = [Undo(n.output[0]) for n in after if n.output[0] in graph.sites]
        made = {node.output[0] for node in after}
        parts = [
            graph.giving[tensor]
            for node in after
            for tensor in node.input
            if tensor not in made and tensor in graph.giving
        ]
        cramped = [site for site in parts if self._is_loose(site)]
        edits += self._rescaled(cramped, "", [node.name for node in after]).edits if edits else ()
        sentence = (
            f"Split the output at {first_few(concats)}, so that each part has an int8 scale of "
            "its own. The file's metadata says how to join them."
        )
        return Remedy(tuple(edits), sentence, splits=tuple(concats))

    def _after_layers(self) -> list[Site]:
        """The pairs and constants that neither feed nor close a layer of any size."""
        graph, feeding = self._graph, set[str]()
        large = {name for name, share in self._survey.work.items() if share > NEXT_TO_NOTHING / 10}
        for node in reversed(graph.model.graph.node):
            if node.name in large or not feeding.isdisjoint(node.output):
                feeding.update(node.input)
        return [
            site
            for site in graph.sites.values()
            if feeding.isdisjoint(site.results) and site.node not in large
        ]

    def _tied(self, sites: Iterable[Site]) -> list[Site]:
        return list({s.key: s for site in sites for s in self._graph.tied(site)}.values())

    def _touched(self, sites: Sequence[Site]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for site in sites for name in (site.node, *site.readers)))

    def _is_loose(self, site: Site) -> bool:
        """Whether its values take up less than half of its range."""
        return 0 < self._span(site) * 2 < site.high - site.low

    def _span(self, site: Site) -> float:
        low, high = self._survey.ranges.get(site.key, (0, 0))
        return max(high, 0) - min(low, 0)
