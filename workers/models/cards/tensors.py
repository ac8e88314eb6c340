"""A graph's inputs and outputs, and the role that each of them plays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from workers.models.cards.schema import Card
from workers.models.files import kinds
from workers.models.files.signature import Shape, Signature, Tensor, show

Clue = Callable[[Tensor], object]  # true for a tensor that may play some role


def read_signature(path: Path) -> Signature:
    """Of an ONNX, LiteRT or OpenVINO IR file. Any other is refused, with its kind."""
    kinds.require_graph(path)
    if path.suffix.lower() == ".onnx":
        from workers.models.files.onnx_file import onnx_signature

        return onnx_signature(path)
    from workers.models.files.ready import open_ready

    return open_ready(path).signature


def listing(tensors: Sequence[Tensor]) -> str:
    return ", ".join(map(str, tensors[:12])) + (", ..." if len(tensors) > 12 else "")


def require_shape(card: Card, key: str, kind: str, tensor: Tensor, *wanted: Shape) -> None:
    """Refuse the card unless the tensor fits one of the shapes. A named axis fits any length."""
    if tensor.shape and not any(fits(tensor.shape, shape) for shape in wanted):
        raise card.refuse(
            key,
            f"the {kind} {tensor.name!r} has shape {show(tensor.shape)}, "
            f"but the card needs {' or '.join(map(show, wanted))}.",
        )


def fits(shape: Shape, wanted: Shape) -> bool:
    return len(shape) == len(wanted) and all(
        isinstance(a, str) or isinstance(b, str) or a == b
        for a, b in zip(shape, wanted, strict=True)
    )


def guess_roles(
    tensors: Sequence[Tensor], clues: Mapping[str, Sequence[Clue]]
) -> dict[str, Tensor]:
    """Give each role the first free tensor that its best clue points at.

    Every role's first clue is tried before anyone's second.
    """
    found: dict[str, Tensor] = {}
    for rank in range(max(map(len, clues.values()), default=0)):
        for role, own in clues.items():
            if role not in found and rank < len(own):
                free = (t for t in tensors if t not in found.values() and own[rank](t))
                if (tensor := next(free, None)) is not None:
                    found[role] = tensor
    return found


def assign_roles(
    card: Card,
    table: str,
    tensors: Sequence[Tensor] | None,
    clues: Mapping[str, Sequence[Clue]],
    optional: Sequence[str] = (),
) -> dict[str, Tensor]:
    """The tensor for each role: the one that the card's table names, or else a guess.

    With no `tensors` to look at, a role that the card leaves out is its own name.
    """
    named: dict[str, str] = getattr(card, table)
    if unused := [role for role in named if role not in clues]:
        key = f"{table}.{unused[0]}"
        raise card.refuse(key, f"`{key}` is not used here; this model has {', '.join(clues)}.")
    if len(set(named.values())) < len(named):
        raise card.refuse(table, f"[{table}] gives one tensor two roles.")
    if tensors is None:
        roles = [role for role in clues if role in named or role not in optional]
        if set(roles) == set(named):
            roles = list(named)  # the card's order is the module's
        return {role: Tensor(named.get(role, role)) for role in roles}

    by_name = {tensor.name: tensor for tensor in tensors}
    offer = f"The graph's {table} are {listing(tensors)}."
    for role, name in named.items():
        if name not in by_name:
            raise card.refuse(f"{table}.{role}", f"the graph has no {table[:-1]} {name!r}.", offer)
    free = [tensor for tensor in tensors if tensor.name not in named.values()]
    found = guess_roles(free, {role: own for role, own in clues.items() if role not in named})
    found |= {role: by_name[name] for role, name in named.items()}
    if missing := [role for role in clues if role not in found and role not in optional]:
        problem = f"none of the graph's {table} looks like `{missing[0]}`."
        raise card.refuse(table, problem, f"{offer} Name it under [{table}].")
    if table == "inputs" and (unfed := [t for t in tensors if t not in found.values()]):
        raise card.refuse(table, f"the card has nothing to feed the input {unfed[0]} with.", offer)
    return {role: found[role] for role in clues if role in found}


def named(pattern: str) -> Clue:
    return lambda tensor: tensor.is_named(pattern)


def of_rank(*ranks: int) -> Clue:
    return lambda tensor: len(tensor.shape) in ranks


def ending_in(side: int) -> Clue:
    return lambda tensor: tensor.side(-1) == side


def anything(tensor: Tensor) -> bool:
    return True
