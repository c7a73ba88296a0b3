from functools import partial

import pytest

from multiceleba.scoring.scores import score
from tests.training.rig import Rig


@pytest.fixture
def rig(monkeypatch):
    return Rig(monkeypatch)


@pytest.fixture
def quick_reports(monkeypatch):
    """Plots and intervals would take most of a tiny run's time."""
    monkeypatch.setattr("reference_training.run_folder.RunFolder.write_plots", lambda *arguments: None)
    monkeypatch.setattr("reference_training.training.score", partial(score, resamples=10))
