"""MultiCelebA: a benchmark for models that lean on several shortcuts at once."""

from typing import TYPE_CHECKING, Any

from multiceleba._util.errors import UserError

if TYPE_CHECKING:
    from multiceleba.datasets.making import make_benchmark
    from multiceleba.loading.dataset import MultiCelebA
    from multiceleba.predictions.arrays import score

__version__ = "0.1.0"
__all__ = ["MultiCelebA", "UserError", "make_benchmark", "score"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` does not wait for pandas.
    if name == "MultiCelebA":
        from multiceleba.loading.dataset import MultiCelebA

        return MultiCelebA
    if name == "make_benchmark":
        from multiceleba.datasets.making import make_benchmark

        return make_benchmark
    if name == "score":
        from multiceleba.predictions.arrays import score

        return score
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
