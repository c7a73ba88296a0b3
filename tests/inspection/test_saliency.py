from pathlib import Path

import numpy as np
import pytest
import torch

from multiceleba.benchmark import store
from multiceleba.loading.source import BatchSource
from reference_training import load_model, train
from reference_training.runs.saliency import Occluder

pytestmark = pytest.mark.integration

# It sees one corner only, has no convolution, and passes no gradient to its input.
NETWORK = """
from pathlib import Path
from torch import nn

Path("ran").touch()

class Corner(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 4)

    def forward(self, images):
        return self.layer(images.detach()[:, :, :4, -4:].mean((2, 3)))

def make():
    return Corner()
"""


@pytest.fixture
def trained(tiny_root):
    def run(model, preset="quick"):
        settings = {"resolution": 32, "steps": 2, "batch_size": 16, "pretrained": False}
        train("erm", preset=preset, model=model, benchmark="toy", root=tiny_root, out="run", **settings)

    return run


def maps_on_the_page():
    return Path("inspections/run/inspection.html").read_text("utf-8").count('class="map"')


def test_a_users_network_runs_only_if_named_and_its_map_is_where_it_looks(trained, cli, cli_error, tiny_root):
    Path("corner.py").write_text(NETWORK)
    trained("corner.py:make")
    Path("ran").unlink()
    cli("inspect", "run", "--root", tiny_root)
    assert (maps_on_the_page(), Path("ran").exists()) == (0, False)
    assert "--model FILE.py:FUNCTION" in Path("inspections/run/inspection.html").read_text("utf-8")
    assert "missing.py" in cli_error("inspect", "run", "--root", tiny_root, "--model", "missing.py:make")
    cli("inspect", "run", "--root", tiny_root, "--model", "corner.py:make")
    assert maps_on_the_page() > 10

    test, rows = store.load("toy", tiny_root).split("test"), np.arange(20)
    maps = Occluder(Path("run"), test, "corner.py:make", "cpu")(rows, 1 - test.targets[rows])
    assert not maps[:, 2:].any()
    assert not maps[:, :, :-2].any()
    # A grey patch makes the corner zero, so the lead falls by just what the corner added to it.
    network = load_model("run", model="corner.py:make")
    images = BatchSource(test, 32, torch.device("cpu")).fetch(rows)
    added = (network(images) - network(0 * images)).detach().numpy()
    expected = (added[:, 1] - added[:, 0]) * (1 - 2 * test.targets[rows])
    assert maps[:, 0, -1] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("preset", ["quick", "features"])
def test_a_built_in_network_needs_no_option(trained, cli, tiny_root, monkeypatch, preset):
    trained("mlp", preset)
    cli("inspect", "run", "--root", tiny_root)
    assert maps_on_the_page() > 10
    monkeypatch.setattr("multiceleba.inspect.find_spec", lambda name: None)
    cli("inspect", "run", "--root", tiny_root)
    assert maps_on_the_page() == 0
    assert "pip install captum" in Path("inspections/run/inspection.html").read_text("utf-8")
