import pytest

from tests.training.rig import Rig


@pytest.fixture
def rig(monkeypatch):
    return Rig(monkeypatch)


@pytest.fixture
def quick_reports(monkeypatch):
    """Plots would take most of a tiny run's time."""
    monkeypatch.setattr("reference_training.runs.folder.RunFolder.write_plots", lambda *arguments: None)
