import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

from tests.losses.loops import LOSSES, ON_TWO_PROCESSES, network, trained


@pytest.mark.integration
def test_two_processes_end_where_one_does():
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "GLOO_SOCKET_IFNAME": loopback}
    command = [sys.executable, "-m", "tests.losses.loops"]
    with (
        subprocess.Popen([*command, "0"], env=environment) as one,
        subprocess.Popen([*command, "1"], env=environment) as other,
    ):
        assert (one.wait(), other.wait()) == (0, 0)
    for case, (name, *_) in enumerate(ON_TWO_PROCESSES):
        first, second = (safetensors.torch.load_file(f"{case}-{rank}.safetensors") for rank in (0, 1))
        torch.testing.assert_close(first, second, atol=0, rtol=0)
        torch.testing.assert_close(first, trained(LOSSES[name](), network()), atol=1e-5, rtol=0)
