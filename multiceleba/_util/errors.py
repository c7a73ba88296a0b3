"""The one kind of exception that the package raises on purpose, and the words for its messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Something the user can put right. The message names the cause and the cure."""

    def __str__(self) -> str:
        return printable_lines(super().__str__())  # It may quote the user's files.


class LaterVersionError(UserError):
    """A file is from a later release, and must be left alone."""


def printable(text: object) -> str:
    """Spell out line breaks and terminal control codes, so that they do nothing."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UserError:
    """An error for a misspelt name, with the nearest known one or else all of them."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.7)
    hint = f"Did you mean {by_folded[close[0]]}?" if close else f"Known: {', '.join(by_folded.values())}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")
