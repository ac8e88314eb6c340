"""Two CUDA devices for PyTorch, as our backends see them. Tensors stay on the CPU."""

import sys

import torch

_KERNELS = ["sm_75", "sm_80", "sm_90", "compute_90"]


def install(name, ledger, patch, folder):
    """Returns the state, whose "device" is the current one."""
    state = {"device": 0, "moved_to": None}
    real_to, real_autocast = torch.Tensor.to, torch.autocast

    def for_us(function, answer):
        real = getattr(torch.cuda, function)

        def either(*arguments):
            ours = sys._getframe(1).f_globals["__name__"].startswith("workers.")
            return answer(*arguments) if ours else real(*arguments)

        patch.setattr(torch.cuda, function, either)

    def set_device(device):
        ledger.may_raise("set_device")
        state["device"] = torch.device(device).index

    def to(tensor, *arguments, **named):
        if arguments and str(arguments[0]).startswith("cuda"):
            ledger.may_raise("Tensor.to", torch.OutOfMemoryError)
            if (ledger.chip or (8, 6)) < (7, 5):
                raise RuntimeError("CUDA error: no kernel image is available for execution")
            state["moved_to"] = torch.device(arguments[0]).index
            arguments = ("cpu", *arguments[1:])
        return real_to(tensor, *arguments, **named)

    class Autocast(real_autocast):
        def __init__(self, device_type, dtype=None, enabled=True, cache_enabled=None):
            if device_type == "cuda":
                tf32 = torch.backends.cuda.matmul.allow_tf32 or torch.backends.cudnn.allow_tf32
                ledger.require(not tf32, "TF32 is on")
                ledger.runs.append(state["moved_to"])
            super().__init__("cpu", dtype, enabled, cache_enabled)

    for_us("is_available", lambda: True)
    for_us("device_count", lambda: 2)
    for_us("get_device_name", lambda device: "Test GPU")
    for_us("get_device_capability", lambda device: ledger.chip or (8, 6))
    for_us("get_arch_list", lambda: _KERNELS)
    for_us("set_device", set_device)
    patch.setattr(torch.Tensor, "to", to)
    patch.setattr(torch.backends.cudnn, "allow_tf32", True)  # its default
    if name == "torch-cuda":
        patch.setattr(torch, "autocast", Autocast)
    return state
