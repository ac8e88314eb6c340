"""pyACL, after Huawei's reference and the source of its bindings. Arguments are positional."""

import os
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np

from tests.doubles.atc import CHIP
from tests.doubles.ledger import calculator, dtype_of, inputs_of, module, outputs_for, unpack
from tests.support import REPOSITORY

_CODES = {"float32": 0, "float16": 1, "int8": 2, "int32": 3, "uint8": 4, "int64": 9, "bool": 12}
_BFLOAT16 = 27
_INTERNAL_ERROR, _REPEAT_INITIALIZE = 500000, 100002


class Acl:
    """Methods are named after the function, with its submodule as a prefix."""

    def __init__(self, ledger):
        self._ledger = ledger
        self._started = False
        self._message = None
        self._devices = {}  # index: handle
        self._things = {}  # handle: what stands behind it
        self._owners = {}  # handle: its context
        self._bytes = {}
        self._thread = threading.local()

    @property
    def _chip(self):
        return self._ledger.chip or CHIP

    def _code(self, call):
        self._ledger.require(self._started, f"{call} before acl.init")
        if not self._ledger.fails(call):
            return 0
        self._message = f"EE1001: {call} was made to fail"
        return _INTERNAL_ERROR

    def _context(self):
        context = getattr(self._thread, "context", None)
        self._ledger.check(context, "context")
        return context

    def _new(self, call, what, thing=None, in_context=True):
        """A handle and a code."""
        if code := self._code(call):
            return 0, code
        handle = self._ledger.acquire(what)
        self._things[handle] = thing
        if in_context:
            self._owners[handle] = self._context()
        return handle, 0

    def _thing(self, handle, what):
        self._ledger.check(handle, what)
        if handle in self._owners:
            self._ledger.require(self._owners[handle] == self._context(), "the wrong context")
        return self._things[handle]

    def _end(self, call, handle, what):
        self._thing(handle, what)
        self._ledger.release(handle, what)
        self._owners.pop(handle, None)
        del self._things[handle]
        return self._code(call)

    def init(self, config_path=None, /):
        if self._started:
            return _REPEAT_INITIALIZE
        self._started = not self._ledger.fails("init")
        return 0 if self._started else _INTERNAL_ERROR

    def finalize(self):
        self._started = False
        return 0

    def get_version(self):
        return 1, 11, 0, self._code("get_version")

    def get_soc_name(self):
        return None if self._code("get_soc_name") or not self._devices else self._chip

    def get_recent_err_msg(self):
        message, self._message = self._message, None
        return message

    def rt_get_device_count(self):
        return 2, self._code("get_device_count")

    def rt_set_device(self, device, /):
        if code := self._code("set_device") or (107001 if device not in (0, 1) else 0):
            return code
        if device not in self._devices:
            self._devices[device] = self._ledger.acquire("device")
        return 0

    def rt_reset_device(self, device, /):
        contexts = [h for h, what in self._ledger.live.items() if what == "context"]
        in_use = any(self._things[context] == device for context in contexts)
        self._ledger.require(not in_use, "a device was reset under a context")
        self._ledger.release(self._devices.pop(device, None), "device")
        return self._code("reset_device")

    def rt_create_context(self, device, /):
        self._ledger.require(device in self._devices, "set_device comes first")
        context, code = self._new("create_context", "context", device, in_context=False)
        self._thread.context = context or getattr(self._thread, "context", None)
        return context, code

    def rt_set_context(self, context, /):
        self._ledger.check(context, "context")
        self._thread.context = context
        return self._code("set_context")

    def rt_destroy_context(self, context, /):
        self._ledger.require(context not in self._owners.values(), "the context goes last")
        return self._end("destroy_context", context, "context")

    def rt_malloc(self, size, policy, /):
        self._ledger.require(size > 0 and policy in (0, 1, 2), "a size and a policy")
        return self._new("malloc", "device buffer", bytearray(b"\xff" * size))

    def rt_malloc_host(self, size, /):
        return self._new("malloc_host", "host buffer", bytearray(size))

    def rt_free(self, pointer, /):
        return self._end("free", pointer, "device buffer")

    def rt_free_host(self, pointer, /):
        return self._end("free_host", pointer, "host buffer")

    def rt_memcpy(self, dst, dest_max, src, count, kind, /):
        self._ledger.require(kind in (1, 2), "to the device or to the host")
        target = self._thing(dst, "device buffer" if kind == 1 else "host buffer")
        if kind == 1:
            # The dictionary and this call's argument hold it; a third must be the caller.
            self._ledger.require(sys.getrefcount(self._bytes[src]) > 2, "the bytes were freed")
        source = self._bytes.pop(src) if kind == 1 else self._thing(src, "device buffer")
        self._ledger.require(count <= len(source), "memcpy read past the source")
        self._ledger.require(count <= dest_max <= len(target), "memcpy wrote past the target")
        target[:count] = source[:count]
        return self._code("memcpy")

    def util_bytes_to_ptr(self, data, /):
        self._ledger.require(type(data) is bytes, "bytes_to_ptr takes bytes")
        self._ledger.may_raise("bytes_to_ptr")
        self._bytes[id(data)] = data
        return id(data)

    def util_ptr_to_bytes(self, pointer, size, /):
        data = self._thing(pointer, "host buffer")
        self._ledger.require(size <= len(data), "ptr_to_bytes read past the buffer")
        self._ledger.may_raise("ptr_to_bytes")
        return bytes(data[:size])

    def create_data_buffer(self, pointer, size, /):
        self._ledger.require(size <= len(self._thing(pointer, "device buffer")), "too large")
        return self._new("create_data_buffer", "data buffer", (pointer, size))[0]

    def destroy_data_buffer(self, buffer, /):
        pointer, _ = self._thing(buffer, "data buffer")
        self._ledger.require(pointer not in self._ledger.live, "memory goes before its buffer")
        return self._end("destroy_data_buffer", buffer, "data buffer")

    def mdl_create_dataset(self):
        return self._new("create_dataset", "dataset", [])[0]

    def mdl_add_dataset_buffer(self, dataset, buffer, /):
        self._thing(buffer, "data buffer")
        self._thing(dataset, "dataset").append(buffer)
        return dataset, self._code("add_dataset_buffer")

    def mdl_destroy_dataset(self, dataset, /):
        left = set(self._thing(dataset, "dataset")) & set(self._ledger.live)
        self._ledger.require(not left, "data buffers go before their dataset")
        return self._end("destroy_dataset", dataset, "dataset")

    def mdl_load_from_file(self, path, /):
        self._ledger.require(isinstance(path, str), "the path is a str")
        header, graph = unpack(Path(path).read_bytes())
        if header is None or header["chip"] != self._chip:
            self._message = "E19999: the model was not made for this chip"
            return 0, 145000
        sizes, bfloat16 = header["sizes"], header.get("bfloat16", ())
        examples = outputs_for(graph, {k: np.abs(size) for k, size in sizes.items()})
        model = {
            "compute": calculator(graph),
            "input": [(v.name, dtype_of(v).name, sizes[v.name]) for v in inputs_of(graph)],
            "output": [
                (
                    f"/head/Op_{at}:0:{v.name}",
                    "bf16" if v.name in bfloat16 else a.dtype.name,
                    a.shape,
                )
                for at, (v, a) in enumerate(zip(graph.graph.output, examples, strict=True))
            ],
        }
        self._ledger.builds += [header] if header not in self._ledger.builds else []
        return self._new("load_from_file", "model", model)

    def mdl_unload(self, model, /):
        mine = [h for h, context in self._owners.items() if context == self._context()]
        self._ledger.require("dataset" not in map(self._ledger.live.get, mine), "datasets go first")
        return self._end("unload", model, "model")

    def mdl_create_desc(self):
        return self._new("create_desc", "description", {})[0]

    def mdl_get_desc(self, description, model, /):
        self._thing(description, "description").update(self._thing(model, "model"))
        return self._code("get_desc")

    def mdl_destroy_desc(self, description, /):
        return self._end("destroy_desc", description, "description")

    def _count(self, side, description, /):
        ports = self._thing(description, "description")[side]
        return 0 if self._code(f"get_num_{side}s") else len(ports)

    def _dims(self, side, description, index, /):
        name, _, shape = self._thing(description, "description")[side][index]
        if code := self._code(f"get_{side}_dims"):
            return {}, code
        return {"name": name, "dimCount": len(shape), "dims": [n % 2**64 for n in shape]}, 0

    def _data_type(self, side, description, index, /):
        _, dtype, _ = self._thing(description, "description")[side][index]
        return -1 if self._code(f"get_{side}_data_type") else _CODES.get(dtype, _BFLOAT16)

    def _size(self, side, description, index, /):
        port = self._thing(description, "description")[side][index]
        return 0 if self._code(f"get_{side}_size_by_index") else _buffer_size(side, port)

    def mdl_execute(self, model, inputs, outputs, /):
        model, memory = self._thing(model, "model"), {}
        for side, dataset in (("input", inputs), ("output", outputs)):
            buffers = [self._thing(b, "data buffer") for b in self._thing(dataset, "dataset")]
            sizes = [_buffer_size(side, port) for port in model[side]]
            self._ledger.require([size for _, size in buffers] == sizes, f"wrong {side} buffers")
            memory[side] = [self._thing(pointer, "device buffer") for pointer, _ in buffers]
        if code := self._code("execute"):
            return code
        self._ledger.runs.append(self._things[self._context()])
        feed = {
            name: np.frombuffer(bytes(data), dtype).reshape(shape)
            for (name, dtype, shape), data in zip(model["input"], memory["input"], strict=True)
        }
        results = zip(model["compute"](feed), model["output"], memory["output"], strict=True)
        for array, (_, dtype, _), target in results:
            data = (array.view(np.uint16)[..., 1::2] if dtype == "bf16" else array).tobytes()
            target[: len(data)] = data
        return 0


def _buffer_size(side, port):
    size = int(np.prod(port[2])) * np.dtype(port[1].replace("bf16", "uint16")).itemsize
    return size + 32 if side == "output" else size  # outputs may be padded


def install(name, ledger, patch, folder):
    state = Acl(ledger)
    acl = module("acl", patch, rt=module("rt"), mdl=module("mdl"), util=module("util"))
    for method in (method for method in dir(state) if not method.startswith("_")):
        prefix, _, rest = method.partition("_")
        place = (getattr(acl, prefix), rest) if prefix in ("rt", "mdl", "util") else (acl, method)
        setattr(*place, getattr(state, method))
    for side in ("input", "output"):
        for function, method in {
            f"get_num_{side}s": state._count,
            f"get_{side}_dims": state._dims,
            f"get_{side}_data_type": state._data_type,
            f"get_{side}_size_by_index": state._size,
        }.items():
            setattr(acl.mdl, function, partial(method, side))

    atc = folder / "bin" / "atc"  # as the real one, a script that starts the compiler
    atc.parent.mkdir(exist_ok=True)
    if not atc.exists():
        command = f'PYTHONPATH="{REPOSITORY}" "{sys.executable}" -P -m tests.doubles.atc "$@"'
        atc.write_text(f"#!/bin/sh\n{command}\nexit $?\n")
        atc.chmod(0o755)
    patch.setenv("PATH", f"{atc.parent}{os.pathsep}{os.environ['PATH']}")
