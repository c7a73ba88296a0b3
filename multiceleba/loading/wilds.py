"""An adapter for WILDS' loaders, grouper and evaluation. It does not import WILDS."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import Dataset

from multiceleba._util.errors import UserError
from multiceleba._util.files import PathLike, resolve_root
from multiceleba._util.names import OFFICIAL
from multiceleba.benchmark import store
from multiceleba.benchmark.benchmark import Biases
from multiceleba.benchmark.groups import UNKNOWN
from multiceleba.benchmark.splits import SPLITS, TRAIN
from multiceleba.loading.plain_shuffle import PlainShuffleAlarm
from multiceleba.scoring.metrics import cell_weights, metric_value, train_cell_sizes

Item = tuple[Any, torch.Tensor, torch.Tensor]


class _Items(Dataset[Item]):
    def __getattr__(self, name: str) -> Any:
        """WILDS' own subsets read their parent's attributes with a leading underscore."""
        return object.__getattribute__(self, name.removeprefix("_"))


class WildsDataset(_Items):
    """All three splits, as `wilds.get_dataset` returns them. The metadata is each bias's value, then `y`.

    WILDS' grouper takes no negative number, so an unknown label is one more value, named "unknown".
    """

    def __init__(
        self, root: PathLike | None = None, biases: Biases = None, *, benchmark: str = OFFICIAL
    ) -> None:
        built = store.load(benchmark, root)
        self._splits = [built.split(name, biases) for name in SPLITS]
        self._grouping = grouping = self._splits[0].grouping
        self._starts = np.cumsum([0, *map(len, self._splits)])
        self.dataset_name = built.record.name
        self.data_dir, self.split_scheme, self.version = str(resolve_root(root)), "official", None
        self.is_classification, self.is_detection, self.y_size, self.collate = True, False, 1, None
        self.n_classes = grouping.num_classes
        self.split_dict = {name: code for code, name in enumerate(SPLITS)}
        self.split_names = dict(zip(SPLITS, ("Train", "Validation", "Test"), strict=True))
        self.split_array = np.repeat(np.arange(len(SPLITS)), np.diff(self._starts))
        self.metadata_fields = [*grouping.bias_names, "y"]
        labels = (*grouping.biases, grouping.target)
        metadata = np.vstack([np.c_[s.bias_values, s.targets] for s in self._splits])
        self._unknown_codes = np.array([len(a.values) for a in labels])
        self.metadata_map = {
            name: [*a.values, "unknown"] if UNKNOWN in column else list(a.values)
            for name, a, column in zip(self.metadata_fields, labels, metadata.T, strict=True)
        }
        self.metadata_array = torch.from_numpy(np.where(metadata == UNKNOWN, self._unknown_codes, metadata))
        self.y_array = self.metadata_array[:, -1]
        cure = "Give the training subset's DataLoader `sampler=MultiCelebA(split='train').sampler()`."
        self._alarm = PlainShuffleAlarm(self._splits[0], cure)

    @property
    def original_resolution(self) -> tuple[int, int]:
        """Width and height. WILDS crops the centre unless they are equal, and resizes by them."""
        rule = self._splits[0].benchmark.record.preprocessing
        return self.get_input(0).size if rule.crop else (rule.size, rule.size)

    def __len__(self) -> int:
        return len(self.y_array)

    def __getitem__(self, index: int) -> Item:
        return self.get_input(index), self.y_array[index], self.metadata_array[index]

    def get_input(self, index: int) -> Image.Image:
        index = range(len(self))[index]
        code = self.split_array[index]
        if code == TRAIN:
            self._alarm.note(index)
        return self._splits[code].images[index - self._starts[code]]

    def get_subset(
        self, split: str, frac: float = 1.0, transform: Callable[[Any], Any] | None = None
    ) -> WildsSubset:
        """As in WILDS, `frac` draws from NumPy's global generator."""
        indices = np.flatnonzero(
            self.split_array == self.split_dict[self._splits[0].benchmark.split(split).name]
        )
        if frac < 1:
            indices = np.sort(np.random.permutation(indices)[: round(frac * len(indices))])  # noqa: NPY002
        return WildsSubset(self, indices, transform)

    def eval(
        self,
        y_pred: torch.Tensor,
        y_true: torch.Tensor,
        metadata: torch.Tensor,
        prediction_fn: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> tuple[dict[str, float], str]:
        """WILDS' `acc_avg`, `acc_wg` and `adj_acc_avg`, and the paper's metrics, all from 0 to 1."""
        y_pred = y_pred if prediction_fn is None else prediction_fn(y_pred)
        if y_pred.shape != y_true.shape or not np.isin(y_pred.tolist(), range(self.n_classes)).all():
            raise UserError("y_pred must hold a class for each item. For logits, pass prediction_fn.")
        columns = [*(bias.column for bias in self._grouping.biases), "target"]
        table = pd.DataFrame(metadata.cpu().numpy(), columns=columns)
        cells = self._grouping.cells_of(table.mask(table == self._unknown_codes, UNKNOWN))
        hits = (y_pred.cpu() == y_true.cpu()).numpy()
        sizes = self._grouping.totals(cells)
        accuracy = self._grouping.totals(cells, hits) / np.where(sizes, sizes, np.nan)
        # WILDS also scores single batches. A metric that has no cell in them is NaN.
        metrics = cell_weights(self._grouping, sizes, train_cell_sizes(self._splits[0]))
        ours = {name: metric_value(name, weights, accuracy) for name, weights in metrics}
        theirs = {"acc_avg": hits.mean(), "acc_wg": ours["worst"], "adj_acc_avg": ours["indist"]}
        results = {name: float(value) for name, value in (theirs | ours).items()}
        lines = [
            self._splits[0].benchmark.record.title,
            *(f"{name}: {value:.3f}" for name, value in results.items()),
        ]
        return results, "\n".join(lines) + "\n"


class WildsSubset(_Items):
    """Some items of a `WildsDataset`, whose other attributes it shares."""

    def __init__(
        self, dataset: WildsDataset, indices: np.ndarray, transform: Callable[[Any], Any] | None
    ) -> None:
        vars(self).update({name: value for name, value in vars(dataset).items() if not name.startswith("_")})
        self.dataset, self.indices, self.transform = dataset, indices, transform
        self.eval = dataset.eval
        self.split_array = dataset.split_array[indices]
        self.metadata_array, self.y_array = dataset.metadata_array[indices], dataset.y_array[indices]

    @property
    def original_resolution(self) -> tuple[int, int]:
        return self.dataset.original_resolution

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Item:
        image, target, metadata = self.dataset[self.indices[index]]
        return image if self.transform is None else self.transform(image), target, metadata
