"""Everything that needs a GPU, in parts of under ten minutes each, with no network and no real data.

python -m benchmarks.gpu [--parts paper sweep]
python -m benchmarks.gpu --rehearse    # on a CPU at a tiny size: it shows that the parts run, and no speed
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

import torch
import tyro

from benchmarks.generated import FULL_SIZES, NAME, build_generated
from benchmarks.training_speed import compare

Part = Literal["steps", "methods", "heads", "speed", "features", "paper", "sweep"]
TESTS = {"steps": "not test_every", "methods": "test_every_method", "heads": "test_every_head"}
CARD_BYTES = 23 << 30  # What a 24 GB card leaves after CUDA's own share.
TINY = {"model": "mlp", "resolution": 16, "batch_size": 16, "steps": 4}

TRAIN = """
import torch, reference_training
if torch.cuda.is_available():
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(min(1.0, {card} / total))
reference_training.train(**{arguments})
print(f"peak GPU memory: {{torch.cuda.max_memory_allocated() / 1e9:.1f}} GB")
"""
TIMED_METHOD = """
import time
from pathlib import Path

from reference_training.methods import moo


class Timed(moo.MOO):
    def step(self, batch):
        loss = super().step(batch)
        if batch.step == 0 and (ended := list(Path({out!r}).rglob("SHA256SUMS"))):
            loss.item()
            with open({log!r}, "a") as file:
                print(time.time() - max(path.stat().st_mtime for path in ended), file=file)
        return loss
"""


@dataclass
class Parts:
    folder: Path
    rehearse: bool

    @property
    def device(self):
        return "cpu" if self.rehearse else "cuda"

    @cached_property
    def root(self):
        build_generated(self.folder, (128, 64, 64) if self.rehearse else FULL_SIZES)
        return self.folder

    def tests(self, chosen):
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-n0",
            "-m",
            "cuda",
            "-k",
            chosen,
            "tests/test_cuda.py",
        ]
        environment = os.environ | {"MULTICELEBA_TEST_DEVICE": self.device}
        subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, check=True)

    def speed(self):
        compare(self.root, self.device, 4 if self.rehearse else None)

    def features(self):
        for seed, label in enumerate(["computing the features, and a head", "a further head"]):
            self._train(label, method="recommended", preset="features", seed=seed)

    def paper(self):
        self._train("60 epochs of the paper preset", method="moo", preset="paper", patience=None)

    def sweep(self):
        """Two runs that are just long enough to be compiled."""
        out, log, method = (self.root / name for name in ("sweep", "starts.txt", "timed.py"))
        method.write_text(TIMED_METHOD.format(out=str(out), log=str(log)))
        settings = {"pretrained": False, "steps": 3000, "eval_every": 3000} | (TINY if self.rehearse else {})
        options = {"methods": method, "seeds": 2, "out": out, "entries": self.root / "entries"}
        options |= {"root": self.root, "benchmark": NAME, "devices": "cpu" if self.rehearse else "cuda:0"}
        flags = [f"--{name}={value}" for name, value in options.items()]
        self._run("-m", "multiceleba", "sweep", *flags, "--set", *(f"{k}={v}" for k, v in settings.items()))
        print(
            f"from the end of a sweep's first run to the second's first step: {float(log.read_text()):.1f} s"
        )

    def _train(self, label, **settings):
        """As a whole process, decoding, compiling and validation included, within 24 GB."""
        out = tempfile.mkdtemp(dir=self.root)
        places = {"root": str(self.root), "benchmark": NAME, "out": out, "device": self.device}
        arguments = places | {"pretrained": False} | settings | (TINY if self.rehearse else {})
        print(f"{label}: {self._run('-c', TRAIN.format(card=CARD_BYTES, arguments=arguments)):.0f} s")

    def _run(self, *arguments):
        """With an empty compiler cache. Returns the seconds."""
        cache, start = tempfile.mkdtemp(dir=self.root), time.perf_counter()
        cold = {"TORCHINDUCTOR_CACHE_DIR": cache, "TRITON_CACHE_DIR": cache}
        subprocess.run([sys.executable, *arguments], check=True, env=os.environ | cold)
        return time.perf_counter() - start


def main(parts: tuple[Part, ...] = get_args(Part), rehearse: bool = False):
    """
    Args:
        parts: The first three are the CUDA tests: single steps, every method, and every method on features.
        rehearse: Run on the CPU, at a tiny size.
    """
    if not (rehearse or torch.cuda.is_available()):
        sys.exit("error: torch sees no GPU. --rehearse runs the parts on a CPU.")
    with tempfile.TemporaryDirectory() as folder:
        runner = Parts(Path(folder), rehearse)
        for part in parts:
            print(f"== {part}", flush=True)
            runner.tests(TESTS[part]) if part in TESTS else getattr(runner, part)()


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
