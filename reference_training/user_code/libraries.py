"""The installed libraries that a result depends on."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import distribution, packages_distributions, version
from sys import stdlib_module_names

from multiceleba._util.user_files import OWN_PACKAGES
from reference_training.user_code.on_disk import source_digest

Digests = dict[str, str | None]
"""None stands for one that cannot be known."""

_ALWAYS = {name: name for name in ("torch", "torchvision", "timm", "numpy", "pandas")} | {
    "PIL": "pillow",
    "sklearn": "scikit-learn",
}


def libraries(packages: Iterable[str]) -> tuple[Digests, Digests]:
    """The versions of ours and of these, and hashes of those whose version need not follow their code."""
    versions: Digests = {}
    sources: Digests = {}
    for package in [*_ALWAYS, *sorted({*packages} - {*OWN_PACKAGES, *stdlib_module_names})]:
        versions |= _versions(package)
        if first := _first_source(package):
            sources[f"source of {package}"] = first if source_digest([package]) == first else None
    return versions, sources


@cache
def _distributions(package: str) -> list[str]:
    return [_ALWAYS[package]] if package in _ALWAYS else packages_distributions().get(package, [])


@cache  # An upgrade does not reach a process that has imported the package.
def _versions(package: str) -> Digests:
    return {name: version(name) for name in _distributions(package)} or {package: None}


@cache
def _first_source(package: str) -> str | None:
    """For one installed from a folder, a file or a repository."""
    for installed in map(distribution, _distributions(package)):
        # Conda's releases keep the address of the folder that they were built in.
        if installed.read_text("direct_url.json") and "conda" not in (installed.read_text("INSTALLER") or ""):
            return source_digest([package])
    return None
