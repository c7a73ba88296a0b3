"""Importing a user's Python file as it is on disk now, and knowing all the code that it reaches."""

import ast
import hashlib
import importlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import machinery, util
from pathlib import Path
from types import ModuleType
from typing import Any

from multiceleba._util.errors import UserError
from multiceleba._util.files import existing

OWN_PACKAGES = ("multiceleba", "reference_training")
FUNCTION_NAME = r".+\.py:\w+"
HIDDEN_IMPORTS = {"import_module", "__import__", "spec_from_file_location", "runpy", "exec"}
"""With these, no reading of the code tells what it runs."""


@dataclass
class Reach:
    """What a file imports, at any depth, and also inside functions."""

    files: dict[str, tuple[Path, bytes]] = field(default_factory=dict)
    """The user's own modules by name, with their content."""
    modules: set[str] = field(default_factory=set)
    """Their names, and those of packages that are only a folder."""
    installed: set[str] = field(default_factory=set)
    is_complete: bool = True

    @property
    def digest(self) -> str:
        contents = sorted((name, content) for name, (_, content) in self.files.items())
        return hashlib.sha256(repr(contents).encode()).hexdigest()

    def is_current(self) -> bool:
        return all(path.is_file() and path.read_bytes() == content for path, content in self.files.values())


_loaded: dict[Path, tuple[ModuleType, Reach]] = {}
_imported_here: set[str] = set()
"""The user's modules that came in through `load`, and that it may therefore import anew."""
_added_folders: list[str] = []


def load(path: Path) -> ModuleType:
    """Run the file, unless this process has done so since it or anything that it imports last changed."""
    path = existing(path).absolute()
    if not all(reach.is_current() for _, reach in _loaded.values()) or _clashes(path):
        _forget()
    if path not in _loaded:
        if str(path.parent) not in sys.path:  # It may import modules that lie beside it.
            sys.path.append(str(path.parent))
            _added_folders.append(str(path.parent))
        importlib.invalidate_caches()
        spec = _spec(path)
        assert spec.loader is not None
        earlier = sys.modules.keys() - {spec.name}
        _imported_here.update(_reach(spec).modules - earlier)
        module = sys.modules[spec.name] = util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            _forget()  # The cure may be an edit to a helper that is imported by now.
            raise
        reach = _reach(spec)  # Again, since it may have added to sys.path.
        _imported_here.update(reach.modules - earlier)
        _loaded[path] = module, reach
    return _loaded[path][0]


def names_function(name: str) -> bool:
    """Whether it has the form `file.py:function`."""
    return bool(re.fullmatch(FUNCTION_NAME, name))


def load_function(name: str) -> Callable[..., Any]:
    """What `file.py:function` names. A class will do too."""
    if not names_function(name):
        raise UserError(f"Name a function as FILE.py:FUNCTION, not as {name}.")
    file, _, attribute = name.rpartition(":")
    function = getattr(load(Path(file).expanduser()), attribute, None)
    if not callable(function):
        raise UserError(f"{file} has no function named {attribute}.")
    return function


def function_digest(name: str) -> tuple[str | None, set[str]]:
    """A hash of the function's file and all that it reaches, or None. Also the packages that it uses."""
    reach = reach_of(load(Path(name.rpartition(":")[0]).expanduser()).__name__)
    return (reach.digest if reach.is_complete else None, reach.installed) if reach else (None, set())


def without_folder(name: str) -> str:
    """`file.py:function` as it may be published."""
    return re.split(r"[/\\]", name)[-1] if names_function(name) else name


def reach_of(module_name: str) -> Reach | None:
    """None unless `load` imported all of it: what the caller imported may be stale, or changed in memory."""
    for module, reach in _loaded.values():
        if module.__name__ == module_name and reach.modules <= _imported_here:
            return reach
    return None


def is_users(module_name: str) -> bool:
    """Neither Python's, nor ours, nor installed with a version. An editable installation is the user's."""
    package = module_name.partition(".")[0]
    if package in OWN_PACKAGES:
        return False
    if package == "__main__" or (spec := _find(package)) is None:
        return True
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    is_pythons = package in sys.stdlib_module_names and (
        not spec.has_location or place.is_relative_to(sys.base_prefix)
    )
    return not is_pythons and not {"site-packages", "dist-packages"} & set(place.parts)


def _spec(path: Path) -> machinery.ModuleSpec:
    spec = util.spec_from_file_location(f"user_method_{path.stem}", path)
    assert spec is not None
    return spec


def _clashes(path: Path) -> bool:
    """Whether files loaded from other folders have its name, or helpers with the names of its own."""
    others = [file for file in _loaded if file.parent != path.parent]
    if path in _loaded or not others:
        return False
    importlib.invalidate_caches()
    packages = {name.partition(".")[0] for name in _imported_here | _reach(_spec(path)).modules}
    places = [str(path.parent)], [str(file.parent) for file in others]
    return any(file.stem == path.stem for file in others) or any(
        all(machinery.PathFinder.find_spec(name, folders) for folders in places) for name in packages
    )


def _forget() -> None:
    for name in _imported_here:
        sys.modules.pop(name, None)
    sys.path[:] = [folder for folder in sys.path if folder not in _added_folders]
    for record in (_loaded, _imported_here, _added_folders):
        record.clear()


def _reach(start: machinery.ModuleSpec) -> Reach:
    reach, pending = Reach(), [(start.name, start)]
    while pending:
        name, spec = pending.pop()
        reach.modules.add(name)
        if name in reach.files or not spec.origin or not spec.has_location:
            continue
        content = Path(spec.origin).read_bytes()
        reach.files[name] = Path(spec.origin), content
        package = name if spec.submodule_search_locations else name.rpartition(".")[0]
        with suppress(SyntaxError, ValueError):  # It is compiled, or importing it will say what is wrong.
            tree = ast.parse(content)
            _drop_stale_bytecode(spec, content)
            names = set(_names(tree))
            reach.is_complete &= not names & HIDDEN_IMPORTS
            for imported in _imports(tree, package):
                if not is_users(imported):
                    reach.installed.add(imported.partition(".")[0])
                elif imported == "__main__":
                    reach.is_complete = False
                elif found := _find(imported):
                    pending.append((imported, found))
                elif "." not in imported and "sys.path" in names:  # It may be found only later.
                    reach.is_complete = False
    return reach


def _names(tree: ast.AST) -> Iterator[str]:
    """What the code refers to, and nothing from its strings: `a.b` gives a, b and a.b."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id=owner), attr=name):
                yield from (name, f"{owner}.{name}")
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                yield name
            case ast.ImportFrom(module=str(module), names=aliases):
                yield from (module, *(f"{module}.{alias.name}" for alias in aliases))


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Every name that may be a module: `from a.b import c` gives a, a.b and a.b.c."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base: list[str] = []
            if isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = util.resolve_name("." * node.level + (node.module or ""), package).split(".")
            for alias in node.names:
                parts = base + alias.name.split(".")
                yield from (".".join(parts[: end + 1]) for end in range(len(parts)))


def _find(name: str) -> machinery.ModuleSpec | None:
    """Where an import would find it, without running its packages."""
    package, _, last = name.rpartition(".")
    if not package:
        return getattr(sys.modules[name], "__spec__", None) if name in sys.modules else util.find_spec(name)
    folders = getattr(_find(package), "submodule_search_locations", None)
    return machinery.PathFinder.find_spec(last, list(folders)) if folders else None


def _drop_stale_bytecode(spec: machinery.ModuleSpec, source: bytes) -> None:
    """Python takes a cached file for current after an edit of the same size within the same second."""
    loader = spec.loader
    if not isinstance(loader, machinery.SourceFileLoader) or not spec.cached:
        return
    if loader.get_code(loader.name) != loader.source_to_code(source, loader.path):
        Path(spec.cached).unlink(missing_ok=True)
