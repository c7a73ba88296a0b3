"""What the machine can do, and making the most of it."""

import ctypes
import os
import platform
import warnings
from dataclasses import dataclass
from textwrap import shorten

import torch

from multiceleba._util import process
from multiceleba._util.errors import UserError
from multiceleba.loading.ranks import world_size
from reference_training.config.schema import Precision

_STEPS_WORTH_COMPILING = 3000
_LARGEST_BATCH_FOR_KEPT_MEMORY = 64 * 224**2  # pixels. Kept memory fragments, which raises the peak by half.


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool = False
    compile: bool = False

    @classmethod
    def choose(cls, device: str | None, precision: Precision, compile: bool | None, steps: int) -> Hardware:
        chosen = _device(device)
        return cls(
            chosen,
            bfloat16=_is_faster_in_bfloat16(chosen) if precision == "auto" else precision == "bfloat16",
            compile=_is_worth_compiling(chosen, steps) if compile is None else compile,
        )

    @property
    def full_device(self) -> torch.device:
        """Where float64 and rare operators run. Apple's GPU has neither."""
        return torch.device("cpu") if self.device.type == "mps" else self.device

    def tune_process(self, batch_pixels: int) -> None:
        if self.device.type == "cuda":
            torch.backends.cudnn.benchmark = True
            torch.cuda.set_device(self.device)
            # The compiler advises TF32 for the last layer, whose time does not matter.
            warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")
        elif (
            process.ours.get()
            and platform.libc_ver()[0] == "glibc"
            and batch_pixels <= _LARGEST_BATCH_FOR_KEPT_MEMORY
        ):
            # Keep freed memory. Otherwise each step's activations are new pages, each a fault to the kernel.
            trim_threshold, mmap_max = -1, -4
            ctypes.CDLL(None).mallopt(trim_threshold, -1)
            ctypes.CDLL(None).mallopt(mmap_max, 0)

    def __str__(self) -> str:
        is_gpu = self.device.type == "cuda"
        name = torch.cuda.get_device_name(self.device) if is_gpu else self.device.type
        return f"{name}, {'bfloat16' if self.bfloat16 else 'float32'}{', compiled' if self.compile else ''}"


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or _best_kind())
        return torch.empty(0, device=device if world_size() == 1 else _this_ranks(device)).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f"Cannot use the device {name!r}: {shorten(str(error), 200)}") from None


def _best_kind() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() and world_size() == 1 else "cpu"


def _this_ranks(device: torch.device) -> torch.device:
    if device.type == "cpu":
        return device
    index = int(os.environ.get("LOCAL_RANK", device.index or 0))
    if device.type != "cuda" or device.index not in (None, index):
        raise UserError(
            f"Several processes cannot share {device}. Pass --device cpu or cuda, and choose GPUs with "
            "CUDA_VISIBLE_DEVICES."
        )
    if index >= (count := torch.cuda.device_count()):
        raise UserError(f"Each process needs a GPU of its own. Pass --nproc-per-node {count} to torchrun.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def _is_faster_in_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # Elsewhere bfloat16 is emulated, and slower.
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def _is_worth_compiling(device: torch.device, steps: int) -> bool:
    if device.type != "cuda" or steps < _STEPS_WORTH_COMPILING:
        return False
    try:  # The compiler needs Triton and a C compiler, which not every machine has.
        torch.compile(torch.neg)(torch.zeros(2, device=device))
    except Exception:
        return False
    return True
