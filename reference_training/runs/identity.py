"""All that decides a run's result beside its settings. The machine is no part of it."""

import hashlib
import inspect
import platform
from dataclasses import asdict, replace
from pathlib import Path
from sys import modules
from typing import Any

from multiceleba import __version__
from multiceleba._util.user_files import OWN_PACKAGES, function_digest, is_users, names_function, reach_of
from multiceleba.benchmark.benchmark import Benchmark
from reference_training.config.schema import Config
from reference_training.engine.method import Method
from reference_training.networks.identity import backbone_digests
from reference_training.runs.record import (
    AUGMENTATION,
    CELLS,
    METHOD_FILE,
    PATCHES,
    UNKNOWN,
    Identity,
)
from reference_training.user_code.libraries import Digests, libraries
from reference_training.user_code.live import live_digest, patches
from reference_training.user_code.on_disk import named_digest, source_digest, texts_in


def identify(method: Method, config: Config, benchmark: Benchmark, given: Any = None) -> Identity:
    hashes, packages = user_code(type(method))
    for name, setting in asdict(method).items():
        if digest := named_digest(setting):
            hashes[f"what {name} names"] = digest
    size = config.resolution or benchmark.record.preprocessing.size
    network, used = backbone_digests(config, size, given)
    packages |= used
    if config.label_model:
        labeller = replace(config, model=config.label_model, pretrained=True, weights=None)
        labelling, used = backbone_digests(labeller, config.label_resolution or size, None)
        network |= {f"labelling {name}": digest for name, digest in labelling.items()}
        packages |= used
    transform = getattr(config.augment, "transform", None)
    if transform is not None or names_function(config.augment or ""):
        digest, used = function_digest(str(config.augment)) if transform is None else live_digest(transform)
        hashes[AUGMENTATION] = digest or UNKNOWN
        packages |= used
    hashes["data"] = benchmark.state
    if benchmark.grouping(config.biases).combinations is not None:
        hashes[CELLS] = "by value"
    # Once our files have changed under this process, it may run some of each.
    source = _SOURCE_AT_IMPORT if _own_source() == _SOURCE_AT_IMPORT else UNKNOWN
    ours = {"multiceleba": __version__, "source": source, "python": platform.python_version()}
    versions, sources = libraries(packages)
    return Identity(hashes | _known(network | sources), ours | _known(versions))


def identifying_settings(method: Method, config: Config) -> tuple[Any, ...]:
    """Those that `identify` reads. With the same ones, a method has the same identity on a benchmark."""
    network = config.model, config.pretrained, config.weights, config.resolution
    labeller = config.label_model, config.label_resolution
    return *network, *labeller, config.augment, config.biases, *texts_in(asdict(method))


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
    except OSError, TypeError:  # A class typed at a prompt has no file.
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


def _known(digests: Digests) -> dict[str, str]:
    return {name: digest or UNKNOWN for name, digest in digests.items()}


def _own_source() -> str:
    return source_digest(OWN_PACKAGES)


_SOURCE_AT_IMPORT = _own_source()
