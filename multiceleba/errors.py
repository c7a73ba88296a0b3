"""The one exception that the package raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Something the user can put right. The message names the cause and the cure."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UserError:
    """An error for a misspelt name, with the nearest known one or else all of them."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.7)
    hint = f"Did you mean {by_folded[close[0]]}?" if close else f"Known: {', '.join(by_folded.values())}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")
