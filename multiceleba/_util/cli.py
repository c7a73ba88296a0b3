"""What all commands share: options, parsing, and how a mistake is reported."""

import errno
import io
import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import tyro

from multiceleba._util import process
from multiceleba._util.errors import UserError, printable_lines


def option(metavar: str | None = None, default: str | None = None, help: str | None = None) -> Any:
    """How --help shows an option, with its default in words. One that is simply off or absent shows none."""

    def hint(value: str) -> str:
        return f"(default: {default or value})" if default or value not in ("None", "False", "") else ""

    return tyro.conf.arg(metavar=metavar, help=help, help_behavior_hint=hint)


Root = Annotated[Path | None, option("DIR", "$MULTICELEBA_HOME, or your cache", "Where benchmarks are kept.")]
Flag = Annotated[bool, option()]
Text = Annotated[str | None, option("TEXT")]
Device = Annotated[str | None, option("NAME", "a GPU if there is one", "Such as cpu, cuda, cuda:1 or mps.")]
BenchmarkName = Annotated[str, option("NAME", help="Which built benchmark to use.")]
RunsBenchmark = Annotated[
    str | None, option("NAME", "the runs', else multiceleba", "Which built benchmark to use.")
]
Biases = Annotated[str | None, option("A,B", "as built", "Biases to group by, such as gender,age,mouth.")]
Entries = Annotated[
    Path | None, option("DIR", "benchmarks/leaderboard/BENCHMARK", "Where your entries are kept.")
]
Json = Annotated[bool, option(help="Print JSON in place of tables.")]

Command = Callable[..., Any]
_NO_ROOM = ". Nothing is lost. Make room, or choose another --root or --out, and run it again."
_NO_RIGHT = ". To write, choose another --root or --out."
_CURES: dict[int | None, str] = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], _NO_ROOM),
    **dict.fromkeys([errno.EROFS, errno.EACCES], _NO_RIGHT),
}


def run(name: str, command: Command | dict[str, Command], arguments: Sequence[str] | None = None) -> None:
    """Call `command`, or one of several subcommands, with the parsed command line."""
    options: dict[str, Any] = {
        "prog": f"multiceleba {name}",
        "args": arguments,
        "config": (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
    }
    with reporting():
        if isinstance(command, dict):
            tyro.extras.subcommand_cli_from_dict(command, **options)
        else:
            tyro.cli(command, **options)


@contextmanager
def reporting() -> Iterator[None]:
    """Send progress to standard error, and turn a user's mistake into one message and a failed exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows pipe cannot take every class's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(_Printable())
    logger = logging.getLogger("multiceleba")
    if not logger.handlers:  # The demo runs commands within a command.
        logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    claim = process.ours.set(True)
    try:
        yield
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except UserError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(printable_lines(f"error: {error}{_CURES.get(error.errno, '')}"))
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        logger.removeHandler(handler)
        process.ours.reset(claim)


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable_lines(super().format(record))


def command_line(*arguments: str) -> str:
    """A command for the user to paste into their shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["multiceleba", *arguments])
