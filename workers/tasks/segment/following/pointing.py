"""From `--box`, `--click` and `--background` to objects."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from workers.core.errors import UsageError
from workers.core.frames import FrameRef, FrameSet, Source
from workers.core.storage import content_key
from workers.core.text import counted
from workers.media.inputs import parse_frame, read_frame
from workers.media.listing import folder_of, listing_of
from workers.tasks.segment.following import store
from workers.tasks.segment.following.database import adopt
from workers.tasks.segment.following.masks import Placed
from workers.tasks.segment.following.objects import NamedObject, clean_text
from workers.tasks.segment.sam2.prompts import Prompt

_NUMBER = r"\s*(-?(?:[0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+))\s*"
_NAME_IT = "Put the object's number in front, as in 2:X,Y@FRAME."


@dataclass(frozen=True)
class Pointer:
    """One flag."""

    text: str
    values: tuple[float, ...]
    ref: FrameRef
    number: int | None = None  # of its object, if it says so
    on_object: bool = True

    def is_in(self, box: Pointer) -> bool:
        (x, y), (left, top, right, bottom) = self.values, box.values
        return self.ref == box.ref and left <= x + 0.5 <= right and top <= y + 0.5 <= bottom


def read_pointer(text: str, form: str, sets: Sequence[FrameSet], on_object: bool = True) -> Pointer:
    """`form` names its numbers, as "X,Y" does. The frame defaults to the input's first."""
    numbers = ",".join([_NUMBER] * len(form.split(",")))
    found = re.fullmatch(f"(?:([1-9][0-9]{{0,2}}):)?{numbers}(?:@(.+))?", text, re.DOTALL)
    if found is None:
        kind = "point" if form == "X,Y" else "box"
        raise UsageError(f"Cannot read the {kind} {text!r}.", f"Write {form} or {form}@FRAME.")
    number, *values, frame = found.groups()
    if values[2:] and all(0 <= float(value) <= 1 for value in values):
        raise UsageError(f"The box {text!r} lies within one pixel.", "Give pixels, not fractions.")
    if frame and re.fullmatch(r"-[0-9]+|[0-9]*[.:]?[0-9]+s?", frame) and not frame.isdecimal():
        raise UsageError(f"{text!r} names no frame.", "After the @, give its index, from 0.")
    first = FrameRef(sets[0].source, int(sets[0].indices[0]))
    if frame and frame.isdecimal():
        frame = f"{first.source.location}#{frame}"
    ref = parse_frame(frame) if frame else first
    return Pointer(text, tuple(map(float, values)), ref, int(number) if number else None, on_object)


def objects_from(
    boxes: Sequence[Pointer], points: Sequence[Pointer], sets: Sequence[FrameSet]
) -> list[Placed]:
    """In the order of their ids. Every prompt is checked against its frame."""
    boxes, points = ([replace(p, ref=_among(p, sets)) for p in part] for part in (boxes, points))
    groups = _grouped(boxes, points)
    if not groups:
        raise UsageError("Nothing points at an object.", "Give --box X1,Y1,X2,Y2 or --click X,Y.")
    objects: list[Placed] = []
    for number in range(1, max(groups) + 1):
        sources = {pointer.ref.source for pointer in groups.get(number, ())}
        if len(sources) != 1:
            fault = "is pointed at in several sources" if sources else "has no --box or --click"
            raise UsageError(f"Object {number} {fault}.")
        one = NamedObject.after([one for _, one in objects])
        for ref in dict.fromkeys(pointer.ref for pointer in groups[number]):
            prompt = _prompt([pointer for pointer in groups[number] if pointer.ref == ref], number)
            height, width = read_frame(ref).pixels.shape[:2]
            prompt.check((width, height))
            one = one.with_prompt(ref.index, prompt)
        objects.append((sources.pop(), one))
    return objects


def kept(objects: Sequence[Placed], names: Sequence[str], *more: object) -> list[Placed]:
    """Store them, or find them again. Those with no name are known by their prompts and `more`."""
    names = [clean_text(name) for name in names]
    if names and (len(names) != len(objects) or len(set(filter(None, names))) < len(names)):
        count = counted(len(objects), "object")
        raise UsageError(f"There must be a different --name for each of the {count}, or none.")
    found: list[tuple[Source, NamedObject | None, NamedObject]] = []
    for number, (source, one) in enumerate(objects):
        adopt(source)
        if names:
            earlier = [one for _, _, one in found]
            found.append((source, *_named(source, replace(one, name=names[number]), earlier)))
        else:
            key = content_key(
                source.fingerprint, number, one.keys.tolist(), one.bases.tolist(), more
            )
            found.append((source, None, replace(one, id=key)))
    for source, before, one in found:
        store.save(source, before, one, hidden=not names)
    return [(source, one) for source, _, one in found]


def _named(
    source: Source, new: NamedObject, earlier: Sequence[NamedObject]
) -> tuple[NamedObject | None, NamedObject]:
    others = store.objects_on(source)
    old = next((one for one in others if one.name == new.name), None)
    if old is None:
        return None, replace(new, colour=NamedObject.after([*others, *earlier]).colour)
    if any(new.prompts.get(index) != prompt for index, prompt in old.prompts.items()):
        raise UsageError(
            f"{source.name} has an object {old.name!r} with other prompts, and they would be lost.",
            "Choose another name, or remove that one with `framescope objects remove`.",
        )
    return old, replace(old, prompts=new.prompts)


def _grouped(boxes: Sequence[Pointer], points: Sequence[Pointer]) -> dict[int, list[Pointer]]:
    """Each box is an object. A point joins the smallest box around it; the others make one more."""
    groups: dict[int, list[Pointer]] = {}
    placed = []
    for box in boxes:
        number = box.number or max(groups, default=0) + 1
        groups.setdefault(number, []).append(box)
        left, top, right, bottom = box.values
        placed.append(((right - left) * (bottom - top), number, box))
    spare = max(groups, default=0) + 1
    for point in sorted(points, key=lambda point: not point.on_object):
        around = [(area, number) for area, number, box in placed if point.is_in(box)]
        here = [n for n, group in groups.items() if any(p.ref == point.ref for p in group)]
        if point.number or around:
            numbers = [point.number or min(around)[1]]
        elif here and not point.on_object:
            numbers = here
        elif not boxes or any(box.ref == point.ref for box in boxes):
            numbers = [spare]
        elif len(groups) == 1:
            numbers = [*groups]
        else:
            raise UsageError(f"Which object is the point {point.text!r} for?", _NAME_IT)
        for number in numbers:
            groups.setdefault(number, []).append(point)
    return groups


def _prompt(pointers: Sequence[Pointer], number: int) -> Prompt:
    boxes = [(v[0], v[1], v[2], v[3]) for p in pointers if len(v := p.values) == 4]
    if len(boxes) > 1:
        raise UsageError(f"Object {number} has two boxes on frame {pointers[0].ref.index}.")
    points = ((p.values[0], p.values[1], p.on_object) for p in pointers if len(p.values) == 2)
    return Prompt(tuple(points), boxes[0] if boxes else None)


def _among(pointer: Pointer, sets: Sequence[FrameSet]) -> FrameRef:
    """The same frame in the input's own sources, also where it was named as an image's file."""
    own, index = pointer.ref.source, pointer.ref.index
    for source in (frames.source for frames in sets):
        if source.location.resolve() == own.location.resolve():
            return FrameRef(source, index)
        if own.kind == "image" and source.location.resolve() == folder_of(own).resolve():
            name = listing_of(own).names[index]
            if name in listing_of(source).numbers:
                return FrameRef(source, listing_of(source).numbers[name])
    raise UsageError(f"{pointer.text!r} is on a frame that is no part of the input.")
