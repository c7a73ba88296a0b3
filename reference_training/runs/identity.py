"""All that decides a run's result beside its settings. The machine is no part of it."""

import hashlib
import inspect
import platform
from functools import cache
from importlib.metadata import packages_distributions, version
from pathlib import Path
from sys import stdlib_module_names
from typing import Any

import torch

from multiceleba import __version__
from multiceleba._util.files import existing
from multiceleba._util.user_files import OWN_PACKAGES, function_digest, names_function, reach_of
from multiceleba.benchmark.benchmark import Benchmark
from reference_training.config.schema import Config
from reference_training.engine.method import Method
from reference_training.networks import hub
from reference_training.networks.factories import Request, factory_of, make_backbone
from reference_training.networks.from_user import named_by_user
from reference_training.runs.record import (
    AUGMENTATION,
    CELLS,
    LOCAL_NETWORK,
    METHOD_FILE,
    NETWORK,
    UNKNOWN,
    Identity,
)
from reference_training.user_code.live import live_digest

_LIBRARIES = {name: name for name in ("torch", "torchvision", "timm", "numpy", "pandas")} | {
    "PIL": "pillow",
    "sklearn": "scikit-learn",
}


def identify(method: type, config: Config, benchmark: Benchmark, given: Any = None) -> Identity:
    hashes, packages = user_code(method)
    if not factory_of(config.model).is_fixed:
        size = config.resolution or benchmark.record.preprocessing.size
        digest, libraries = _network(config, size, given)
        hashes[LOCAL_NETWORK if hub.is_local(config.model) else NETWORK] = digest or UNKNOWN
        packages |= libraries
    transform = getattr(config.augment, "transform", None)
    if transform is not None or names_function(config.augment or ""):
        digest, libraries = (
            function_digest(str(config.augment)) if transform is None else live_digest(transform)
        )
        hashes[AUGMENTATION] = digest or UNKNOWN
        packages |= libraries
    hashes["data"] = benchmark.state
    if benchmark.grouping(config.biases).combinations is not None:
        hashes[CELLS] = "by value"
    if config.weights:
        hashes["weights file"] = hashlib.sha256(existing(Path(config.weights)).read_bytes()).hexdigest()
    # Once our files have changed under this process, it may run some of each.
    source = _SOURCE_AT_IMPORT if _own_source() == _SOURCE_AT_IMPORT else UNKNOWN
    versions = {"multiceleba": __version__, "source": source, "python": platform.python_version()}
    for package in [*_LIBRARIES, *sorted(packages - {*OWN_PACKAGES, *stdlib_module_names})]:
        versions |= _versions(package)
    return Identity(hashes, versions)


def user_code(method: type) -> tuple[dict[str, str], set[str]]:
    """Hashes of a method's own files and of all that it reaches, and the installed packages among that."""
    own = [
        k
        for k in method.__mro__
        if issubclass(k, Method) and not k.__module__.startswith("reference_training.")
    ]
    if not own:
        return {}, set()
    try:
        files = hashlib.sha256(b"".join(Path(inspect.getfile(kind)).read_bytes() for kind in own)).hexdigest()
    except (OSError, TypeError):  # A class typed at a prompt has no file.
        files = UNKNOWN
    if reach := reach_of(method.__module__):
        reached, packages = reach.digest if reach.is_complete else None, reach.installed
    else:
        reached, packages = live_digest(method)
    return {METHOD_FILE: files, "code that the method uses": reached or UNKNOWN}, packages


def _network(config: Config, size: int, given: Any) -> tuple[str | None, set[str]]:
    """A hash of the backbone as it is made now, whatever files it is made from, and the packages it uses."""
    name, is_users = config.model, factory_of(config.model).is_users
    given = named_by_user(name if given is None else given) if is_users else None
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        request = Request(size, config.pretrained and not config.weights, given=given)
        backbone: Any = make_backbone(name, request)[0]
    if not is_users:
        described = [getattr(backbone, "blueprint", None), *map(backbone.pretrained_cfg.get, ("mean", "std"))]
        # Random weights come from the run's seed.
        digest = live_digest([described, backbone.state_dict() if request.pretrained else None])[0]
        return digest, {type(layer).__module__.partition(".")[0] for layer in backbone.modules()}
    code, imported = function_digest(name) if names_function(name) else ("none", set())
    digest, packages = live_digest([code, backbone])
    return code and digest, packages | imported


@cache  # An upgrade does not reach a process that has imported the package.
def _versions(package: str) -> dict[str, str]:
    names = [_LIBRARIES[package]] if package in _LIBRARIES else packages_distributions().get(package)
    return {name: version(name) for name in names} if names else {package: UNKNOWN}


def _own_source() -> str:
    digest, top = hashlib.sha256(), Path(__file__).parents[2]
    files = (path.relative_to(top) for package in OWN_PACKAGES for path in (top / package).rglob("[!.]*.py"))
    for name in sorted(path.as_posix() for path in files):
        digest.update(name.encode() + (top / name).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


_SOURCE_AT_IMPORT = _own_source()
