"""One module per method. A new file here is a new method, named after it."""

from importlib import import_module
from pathlib import Path
from typing import Literal

from multiceleba._util import user_files
from multiceleba._util.errors import UserError, unknown_name
from multiceleba._util.names import module_paths, module_summaries
lazy from reference_training.engine.method import Method

WeightRule = Literal["moo", "fixed", "losses", "gradient", "mgda", "gradnorm", "moco"]
ALIASES = {"recommended": "logit-adjustment", "recommended-unlabelled": "probe-adjustment"}
"""The best on the validation split of MultiCelebA's sample."""


def summaries() -> dict[str, str]:
    return module_summaries(__file__)


def find(name: str) -> type[Method]:
    """A built-in method, or the one that a Python file defines."""
    spelt = name.lower().replace("_", "-")
    if name.endswith(".py"):
        module = user_files.load(Path(name))
    elif (built_in := ALIASES.get(spelt, spelt)) in module_paths(__file__):
        module = import_module(f"{__name__}.{built_in.replace('-', '_')}")
    else:
        raise unknown_name("method", name, [*summaries(), *ALIASES])
    classes = [v for v in vars(module).values() if isinstance(v, type) and v.__module__ == module.__name__]
    defined = [kind for kind in classes if issubclass(kind, Method)]
    leaves = [kind for kind in defined if not any(kind in other.__mro__[1:] for other in defined)]
    if len(leaves) != 1:
        raise UserError(f"{name} must define one subclass of reference_training.Method, not {len(leaves)}.")
    return leaves[0]


def is_built_in(method: type) -> bool:
    return method.__module__.startswith(f"{__name__}.")


def name_of(method: type) -> str:
    return method.__module__.rpartition(".")[2].replace("_", "-") if is_built_in(method) else method.__name__
