from pathlib import Path

import numpy as np
import pytest

from multiceleba.predictions.writing import predictions_csv


@pytest.fixture
def board(cli, toy_root):
    return lambda *arguments: cli("leaderboard", *arguments, "--root", toy_root, "--benchmark", "toy")


@pytest.fixture
def add(board, toy):
    test = toy.split("test")

    def added(name, accuracy=0.8, runs=None, **described):
        rng = np.random.default_rng(list(name.encode()))
        runs = runs or [
            np.where(rng.random(len(test)) < accuracy, test.targets, 1 - test.targets) for _ in range(3)
        ]
        files = [Path(f"{seed}.csv") for seed in range(len(runs))]
        for file, run in zip(files, runs, strict=True):
            file.write_bytes(predictions_csv(test, run))
        fields = {
            "method": name,
            "bias-labels": "gender,age",
            "backbone": "ResNet-18",
            "pretraining": "ImageNet",
        }
        fields |= {"resolution": 224, "selection": "validation worst", "code": "on request"} | described
        flags = [
            f"--{flag}" + ("" if value is True else f"={value}") for flag, value in fields.items() if value
        ]
        board("add", *files, "--name", name, *flags)
        return runs

    return added
