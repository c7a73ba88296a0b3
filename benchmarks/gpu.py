"""Everything that needs a GPU, with no network and no real data: tests, speed, and a whole paper run.

python -m benchmarks.gpu
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import tyro

from benchmarks.generated import NAME, build_generated
from benchmarks.training_speed import compare

CARD_BYTES = 23 << 30  # What a 24 GB card leaves after CUDA's own share.


def paper_run(root):
    """The paper's 60 epochs as a whole process, decoding, compiling and validation included, within 24 GB."""
    share = min(1.0, CARD_BYTES / torch.cuda.get_device_properties(0).total_memory)
    script = f"""
import torch, reference_training
torch.cuda.set_per_process_memory_fraction({share})
reference_training.train(
    root={str(root)!r}, benchmark={NAME!r}, out={str(root / "run")!r}, pretrained=False, patience=None
)
print(f"peak GPU memory: {{torch.cuda.max_memory_allocated() / 1e9:.1f}} GB")"""
    cold = {"TORCHINDUCTOR_CACHE_DIR": str(root / "inductor"), "TRITON_CACHE_DIR": str(root / "triton")}
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | cold)
    print(f"60 epochs of the paper preset: {time.perf_counter() - start:.0f} s")


def main(tests: bool = True, speed: bool = True, whole_run: bool = True):
    if not torch.cuda.is_available():
        sys.exit("error: torch sees no GPU.")
    if tests:
        repository = Path(__file__).parents[1]
        subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-n", "0", "-m", "cuda", "tests/test_cuda.py"],
            cwd=repository,
            check=True,
        )
    with tempfile.TemporaryDirectory() as folder:
        build_generated(Path(folder))
        if speed:
            compare(Path(folder), "cuda")
        if whole_run:
            paper_run(Path(folder))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
