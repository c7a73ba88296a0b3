"""The `augment` setting, which from Python may also be a callable."""

from collections.abc import Callable
from typing import Any

from multiceleba._util.user_files import names_function
lazy from multiceleba.loading.pipelines import standard_name
lazy from multiceleba.loading.transform import find_transform


class GivenTransform(str):
    """A name that carries its callable. Records are copies of the settings, and get only the name."""

    transform: Callable[[Any], Any]

    def __deepcopy__(self, memo: Any) -> str:
        return str(self)


def augment_setting(augment: Any) -> str | None:
    """One spelling for each augmentation, so that equal runs have equal settings."""
    if augment is None:
        return None
    transform = find_transform(augment)  # A mistake is found before any job waits in a queue.
    if isinstance(augment, str):
        return augment if names_function(augment) else standard_name(augment)
    given = GivenTransform(f"{getattr(augment, '__name__', type(augment).__name__)}, from Python")
    given.transform = transform
    return given
