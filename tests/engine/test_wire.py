import gc
import io
import weakref
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from workers.core.specs import EngineSpec
from workers.rpc import records, wire

SHAPES = arrays.array_shapes(min_dims=0, min_side=0, max_side=3)
ARRAYS = arrays.arrays(st.sampled_from(["?", "u1", "<i8", "<f2", ">f4"]), SHAPES)
MESSAGES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | ARRAYS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text(max_size=3) | st.integers(), inner, max_size=3)
    ),
    max_leaves=6,
)


def encoded(message, flatten=None):
    wire.write_message(stream := io.BytesIO(), message, flatten)
    return stream.getvalue()


@given(MESSAGES)
def test_messages_come_back_the_same(message):
    back = wire.read_message(io.BytesIO(encoded(message)))
    np.testing.assert_equal(back, message)
    assert type(back) is type(message)


def test_views_are_sent_by_value():
    view = np.arange(12).reshape(3, 4).T[::2]
    np.testing.assert_array_equal(wire.read_message(io.BytesIO(encoded(view))), view)


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4))
def test_damaged_bytes_give_a_message_or_a_wire_error(damage):
    message = {"a": np.ones((2, 3), "f4"), "b": [b"xy", EngineSpec("torch", file=Path("a"))]}
    data = bytearray(encoded(message, records.flatten))
    for place, value in damage:
        data[place % len(data)] = value
    try:
        assert wire.read_message(io.BytesIO(data), records.restore) is not None
    except (wire.WireError, EOFError) as error:
        assert isinstance(error, EOFError) or "message" in error.message


def test_only_our_own_records_are_rebuilt():
    for flat in (("subprocess", "Popen", {"args": "x"}), ("workers.rpc.child", "Child", {})):
        with pytest.raises(wire.WireError):
            wire.read_message(io.BytesIO(encoded(object(), lambda _, f=flat: f)), records.restore)
    with pytest.raises(TypeError):
        encoded(np.array([object()]))


@pytest.mark.parametrize("buffer", [b"abcd", np.ones(4, "u1")])
def test_a_buffer_that_is_cut_short_or_too_large_is_no_message(buffer, monkeypatch):
    with pytest.raises(EOFError):
        wire.read_message(io.BytesIO(encoded(buffer)[:-1]))
    monkeypatch.setattr(wire, "MAX_BUFFER_BYTES", 7)
    with pytest.raises(wire.WireError, match="size limit"):
        wire.read_message(io.BytesIO(encoded([buffer, buffer])))


def test_arrays_are_freed_without_a_collection():
    gc.disable()
    try:
        sent = np.zeros(8, np.uint8)
        received = wire.read_message(io.BytesIO(encoded([sent])))[0].base
        alive = [weakref.ref(sent), weakref.ref(received)]
        del sent, received
        assert [array() for array in alive] == [None, None]
    finally:
        gc.enable()
