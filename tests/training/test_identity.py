"""The hash of a user's code changes with whatever would run, and with nothing else."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from reference_training import Method, methods
from reference_training.runs.identity import user_code
from reference_training.runs.record import UNKNOWN

HEAD = "from reference_training import Method\n"
LAZY = f"{HEAD}lazy import helper\nclass Mine(Method):\n    def value(self):\n        return helper.X"
SCRIPT = f"""{HEAD}import functools, logging, torch
from dataclasses import dataclass
log, SCALE, NAMES, TABLE = logging.getLogger(), 1, {{"a", "b", "c"}}, torch.ones(2)

@functools.cache
def offset():
    return 2

@dataclass
class Mine(Method):
    gamma: float = 3.0
    factor = 4

    @property
    def power(self):
        return 5

    @torch.no_grad()
    def setup(self, size=6):
        log.info("%s", [name for name in NAMES if size + 7])

    def loss(self, batch):
        return super().loss(batch) * SCALE * TABLE + offset()
"""


@pytest.fixture(autouse=True)
def _clean_imports(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    for name in ("helper", "script"):
        sys.modules.pop(name, None)


def write(name, text):
    """Always at one time, so that Python takes its cached bytecode for current."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    os.utime(name, (1e9, 1e9))


def method_file(body, path="m.py"):
    write(path, f"{HEAD}class Mine(Method):\n    def value(self):\n        {body}\n")
    return methods.find(path)


def imported(name, text):
    write(f"{name}.py", text)
    sys.path.append(str(Path.cwd()))
    importlib.invalidate_caches()
    return importlib.import_module(name)


def is_known(kind):
    return UNKNOWN not in user_code(kind)[0].values()


@pytest.mark.parametrize(
    "statement", ["from helper import X", "from pack.inner import X", "from pack import inner; X = inner.X"]
)
def test_an_edit_at_any_depth_changes_both_the_hash_and_what_runs(statement):
    write("helper.py", "import pack.inner\nX = pack.inner.X")
    write("pack/inner.py", "from .deep.last import X")
    hashes = []
    for value in (1, 2, 1):
        write("pack/deep/last.py", f"X = {value}")
        write("unrelated.py", f"X = {len(hashes)}")
        kind = method_file(f"{statement}; return X")
        assert kind().value() == value
        hashes.append(user_code(kind)[0])
    assert hashes[0] == hashes[2] != hashes[1]
    assert is_known(kind)


def test_a_lazily_imported_helper_counts_in_a_file():
    write("m.py", LAZY)
    hashes = []
    for value in (1, 2):
        write("helper.py", f"X = {value}")
        kind = methods.find("m.py")
        hashes.append(user_code(kind)[0])
        assert kind().value() == value
    assert hashes[0] != hashes[1]


def test_a_lazily_imported_helper_counts_in_memory_whether_or_not_it_has_been_used():
    write("helper.py", "X = 1")
    kind = imported("script", LAZY).Mine
    before = user_code(kind)
    assert (kind().value(), is_known(kind), user_code(kind)) == (1, True, before)
    sys.modules["helper"].X = 2
    assert user_code(kind) != before


def test_a_file_is_run_once_until_it_changes():
    kind = method_file("return 1")
    method_file("return 1", "other.py")
    assert methods.find("m.py") is kind
    assert method_file("return 2")().value() == 2


def test_methods_in_two_folders_each_get_their_own_helper():
    for folder in "aba":
        write(f"{folder}/helper.py", f"X = {folder!r}")
        assert method_file("import helper; return helper.X", f"{folder}/m.py")().value() == folder


def test_installed_packages_count_by_name():
    assert user_code(method_file("import tqdm.auto"))[1] == {"reference_training", "tqdm"}


@pytest.mark.parametrize(
    "body",
    [
        "__import__('helper')",
        "import importlib; importlib.import_module('helper')",
        "from importlib import import_module as load",
        "from runpy import run_path",
        "import sys; sys.path.append('x'); import far",
        "from sys import path; path.append('x'); import far",
        "from __main__ import X",
    ],
)
def test_code_that_is_found_only_as_it_runs_is_unknown(body):
    assert not is_known(method_file(body))


def test_words_in_a_string_are_not_code():
    assert is_known(method_file("'Cheap to exec, whatever sys.path holds.'; import optional"))


def test_a_helper_that_the_caller_imported_counts_as_it_is_in_memory():
    helper = imported("helper", "X = 1")
    write("helper.py", "X = 2")
    write("m.py", f"{HEAD}import helper\nclass Mine(Method):\n    def value(self):\n        return helper.X")
    stale = user_code(methods.find("m.py"))
    helper.X = 2
    assert user_code(methods.find("m.py")) != stale


def test_a_class_counts_as_it_is_in_memory_whatever_its_file_says():
    script = imported("script", SCRIPT)
    hashes = [user_code(script.Mine)[0]]
    edits = [*((str(number), "9") for number in range(1, 8)), ('"c"', '"d"'), ("ones", "zeros")]
    for old, new in [*edits, ("+ offset", "- offset"), ("", "")]:
        exec(SCRIPT.replace(old, new), vars(script))
        hashes.append(user_code(script.Mine)[0])
    assert hashes[0] == hashes[-1]
    assert len(set(map(str, hashes))) == len(hashes) - 1


def test_a_class_has_the_same_hash_in_another_process():
    here = user_code(imported("script", SCRIPT).Mine)[0]
    code = "import script, reference_training.runs.identity as i; print(i.user_code(script.Mine)[0])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(here)


def test_a_closure_counts_by_its_values_or_is_unknown():
    def closed_over(scale):
        class Mine(Method):
            def loss(self, batch):
                return scale

        return Mine

    assert user_code(closed_over(1)) == user_code(closed_over(1)) != user_code(closed_over(2))
    assert not is_known(closed_over(value for value in ()))
    assert not is_known(type("Typed", (Method,), {"__module__": "a_notebook"}))


@pytest.mark.parametrize("name", ["upsampling", "m.py"])
@pytest.mark.parametrize("wrap", [lambda function: function, property, staticmethod, torch.no_grad()])
def test_a_function_patched_into_a_method_counts(name, wrap, monkeypatch):
    method_file("return 1")
    kind = methods.find(name)
    hashes = [user_code(kind)[0]]
    for owner, value in [(kind, 1), (kind, 2), (Method, 1), (kind, 1)]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, "loss", wrap(lambda self, value=value: value))
            hashes.append(user_code(kind)[0])
            assert is_known(kind)
    assert (len(set(map(str, hashes))), hashes[1], hashes[0]) == (4, hashes[4], user_code(kind)[0])
