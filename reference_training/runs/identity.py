"""All that decides a run's result beside its settings. The machine is no part of it."""

import hashlib
import inspect
import platform
from dataclasses import asdict
from functools import cache
from importlib.metadata import distribution, packages_distributions, version
from pathlib import Path
from sys import modules, stdlib_module_names
from typing import Any

import torch

from multiceleba import __version__
from multiceleba._util.files import existing
from multiceleba._util.user_files import OWN_PACKAGES, function_digest, is_users, names_function, reach_of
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
    PATCHES,
    UNKNOWN,
    Identity,
)
from reference_training.user_code.live import live_digest, patches
from reference_training.user_code.on_disk import named_digest, source_digest

_LIBRARIES = {name: name for name in ("torch", "torchvision", "timm", "numpy", "pandas")} | {
    "PIL": "pillow",
    "sklearn": "scikit-learn",
}


def identify(method: Method, config: Config, benchmark: Benchmark, given: Any = None) -> Identity:
    hashes, packages = user_code(type(method))
    for name, setting in asdict(method).items():
        if digest := named_digest(setting):
            hashes[f"what {name} names"] = digest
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
        if first := _first_source(package):
            hashes[f"source of {package}"] = first if source_digest([package]) == first else UNKNOWN
    return Identity(hashes, versions)


def user_code(method: type) -> tuple[dict[str, str], set[str]]:
    """Hashes of a method's own files and of all that it reaches, and the installed packages among that."""
    own = [
        k
        for k in method.__mro__
        if issubclass(k, Method) and not k.__module__.startswith("reference_training.")
    ]
    reach = reach_of(method.__module__)
    hashes, packages = _patched(method, reach.modules if reach else {kind.__module__ for kind in own})
    if not own:
        return hashes, packages
    try:
        files = hashlib.sha256(b"".join(Path(inspect.getfile(kind)).read_bytes() for kind in own)).hexdigest()
    except (OSError, TypeError):  # A class typed at a prompt has no file.
        files = UNKNOWN
    if reach:
        reached, used = reach.digest if reach.is_complete else None, reach.installed
    else:
        reached, used = live_digest(method)
    return hashes | {METHOD_FILE: files, "code that the method uses": reached or UNKNOWN}, packages | used


def _patched(method: type, hashed: set[str]) -> tuple[dict[str, str], set[str]]:
    """Functions put into its classes, or into our modules that define them, after they were imported."""
    kinds = [kind for kind in method.__mro__ if issubclass(kind, Method)]
    ours = [kind for kind in kinds if not is_users(kind.__module__)]
    found = [patches(place, ()) for kind in ours for place in (kind, modules[kind.__module__])]
    found += [patches(kind, hashed) for kind in kinds if kind not in ours]
    if not any(found):
        return {}, set()
    digest, packages = live_digest(found)
    return {PATCHES: digest or UNKNOWN}, packages


def _network(config: Config, size: int, given: Any) -> tuple[str | None, set[str]]:
    """A hash of the backbone as it is made now, whatever files it is made from, and the packages it uses."""
    name, factory = config.model, factory_of(config.model)
    given = named_by_user(name if given is None else given) if factory.is_users else None
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        request = Request(size, config.pretrained and not config.weights, given=given)
        backbone: Any = make_backbone(name, request)[0]
    if not factory.is_users:
        import timm  # It is slow to import, and the small networks do without it.

        blueprint = getattr(backbone, "blueprint", None)
        described = [blueprint, *map(getattr(backbone, "pretrained_cfg", {}).get, ("mean", "std"))]
        if timm.is_model(architecture := (blueprint or {}).get("architecture", name)):
            described.append(timm.models.model_entrypoint(architecture))  # The user may have registered it.
        # Random weights come from the run's seed.
        digest, packages = live_digest([described, backbone.state_dict() if request.pretrained else None])
        homes = {type(layer).__module__.partition(".")[0] for layer in backbone.modules()}
        return digest, packages | {home for home in homes if not is_users(home)}
    code, imported = function_digest(name) if names_function(name) else ("none", set())
    digest, packages = live_digest([code, backbone])
    return code and digest, packages | imported


@cache
def _distributions(package: str) -> list[str]:
    return [_LIBRARIES[package]] if package in _LIBRARIES else packages_distributions().get(package, [])


@cache  # An upgrade does not reach a process that has imported the package.
def _versions(package: str) -> dict[str, str]:
    return {name: version(name) for name in _distributions(package)} or {package: UNKNOWN}


@cache
def _first_source(package: str) -> str | None:
    """For one installed from a folder, a file or a repository, whose version need not follow its code."""
    for installed in map(distribution, _distributions(package)):
        # Conda's releases keep the address of the folder that they were built in.
        if installed.read_text("direct_url.json") and "conda" not in (installed.read_text("INSTALLER") or ""):
            return source_digest([package])
    return None


def _own_source() -> str:
    return source_digest(OWN_PACKAGES)


_SOURCE_AT_IMPORT = _own_source()
