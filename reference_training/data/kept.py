"""What a process that trains run after run keeps between them. Any other process keeps nothing."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

_places: ContextVar[dict[str, tuple[Any, Any]]] = ContextVar("kept")


def start_keeping() -> None:
    _places.set({})


def kept[T](place: str, key: Any, make: Callable[[], T]) -> T:
    """What `make` gave for this key before. A place holds one thing, so memory does not grow with runs."""
    places = _places.get({})
    if place not in places or places[place][0] != key:
        places.pop(place, None)  # First, so that the new one has its room.
        places[place] = key, make()
    return places[place][1]
