"""MultiCelebA: a benchmark for models that lean on several shortcuts at once."""

from multiceleba._util.errors import UserError
lazy from multiceleba.datasets.making import make_benchmark
lazy from multiceleba.loading.dataset import MultiCelebA
lazy from multiceleba.predictions.arrays import score

__version__ = "0.1.0"
__all__ = ["MultiCelebA", "UserError", "make_benchmark", "score"]
