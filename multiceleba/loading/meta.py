"""What comes with each image beside its class."""

from typing import Any, NamedTuple


class Meta(NamedTuple):
    """Numbers for one item, and tensors for a batch. An unknown label is -1, as are its group and cell."""

    row: Any
    """The item's position in its split."""
    group: Any
    """An index into `MultiCelebA.groups`."""
    cell: Any
    """A class with a value of each bias. If each has two, it is `group * number of classes + target`."""
    biases: Any
    """The value of each bias, in the order of `MultiCelebA.biases`."""
