"""Networks from the user's file or from Python: trained, told apart, saved, and loaded only when named."""

import copy
import json
import logging
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
import torchvision
from torch import nn

from multiceleba import MultiCelebA, UserError
from multiceleba._util.user_files import load_function
from multiceleba.benchmark import store
from multiceleba.benchmark.record import Preprocessing
from reference_training import load_model, predict, train
from reference_training.networks.classifier import Architecture, Classifier
from reference_training.runs.submission import describe_runs

pytestmark = pytest.mark.usefixtures("quick_reports")
TINY = {"resolution": 8, "batch_size": 8, "steps": 4, "eval_every": 2, "select": "last", "lr": 0.01}
TINY |= {"precision": "float32", "benchmark": "folder", "root": ".", "preset": "quick"}
NET = """import numpy as np
from pathlib import Path
from torch import nn
import widths

Path("ran").touch()

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.act = nn.Conv2d(3, widths.WIDTH, 3), nn.ReLU()
        nn.init.constant_(self.conv.bias, np.random.rand() * float(Path("start.txt").read_text()))

    def forward(self, images):
        return self.act(self.conv(images)).view(len(images), -1)

def make():
    return Net()
"""


@pytest.fixture(autouse=True)
def _place(tmp_path):
    """48 images of noise, and a network whose file has a helper and reads a file."""
    shutil.copytree(Path(__file__).parents[1] / "formats/v1", tmp_path, dirs_exist_ok=True)
    shutil.rmtree("entries")
    Path("private").mkdir()
    for name, text in {"private/net.py": NET, "private/widths.py": "WIDTH = 4", "start.txt": "1"}.items():
        Path(name).write_text(text)


def run(model="private/net.py:make", method="erm", **changes):
    return train(method, **TINY | {"model": model, "out": "run"} | changes)


def small_net(activation=nn.ReLU, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), activation())


def edit(file, old, new):
    Path(file).write_text(Path(file).read_text().replace(old, new))


def assert_repeats_its_predictions(model):
    images = torch.cat([batch[0] for batch in MultiCelebA(".", "test", benchmark="folder").loader(size=8)])
    stored = pd.read_csv("run/predictions-test.csv")["prob_1"].tolist()
    assert model(images).softmax(dim=1)[:, 1].tolist() == pytest.approx(stored, abs=1e-4)


class Returning(nn.Module):
    def __init__(self, output):
        super().__init__()
        self.output = output

    def forward(self, images):
        return self.output(images)


def classifier(network):
    return Classifier(Architecture("module:Any", 2, Preprocessing(size=8)), given=network)


@pytest.mark.parametrize(
    "output",
    [
        lambda x: x.mean(dim=(2, 3)),
        lambda x: x,
        lambda x: x.permute(0, 2, 3, 1),
        lambda x: x.flatten(2).transpose(1, 2),
        lambda x: [x],
        lambda x: {"anything": x},
        lambda x: {"logits": x[:, 0, 0], "features": x},
        lambda x: SimpleNamespace(pooler_output=None, last_hidden_state=x),
        lambda x: SimpleNamespace(logits=x.mean(dim=(2, 3))),
    ],
)
def test_every_form_of_output_gives_one_vector_an_image(output):
    model, images = classifier(Returning(output)), torch.randn(4, 3, 8, 8)
    model.freeze(0.5)  # It has no parameters.
    assert model.width == 3
    torch.testing.assert_close(model.features(images), images.mean(dim=(2, 3)))


def test_a_network_states_its_normalisation():
    network, inputs, pixels = nn.Flatten(), Preprocessing(), torch.rand(2, 3, 8, 8)
    network.pretrained_cfg = {"mean": 0.5, "std": [0.5, 1, 2]}
    images = torchvision.transforms.Normalize(inputs.mean, inputs.std)(pixels)
    wanted = torchvision.transforms.Normalize(0.5, [0.5, 1, 2])(pixels)
    torch.testing.assert_close(classifier(network).features(images), wanted.flatten(1))


def test_a_function_is_run_only_when_the_user_names_it():
    run(Path("private/net.py:make").absolute())
    Path("ran").unlink()
    shutil.copy("private/net.py", "net.py")
    with pytest.raises(UserError, match=r"'net.py:make'.*load_model\(run, model=...\)"):
        load_model("run")
    assert not Path("ran").exists()
    assert b"private" not in Path("run/model.safetensors").read_bytes()
    function = load_function("private/net.py:make")
    for named in ("private/net.py:make", function, function()):
        assert_repeats_its_predictions(load_model("run", model=named))


def test_predict_takes_a_network_that_flattens_with_view():
    run()
    again, stored = (
        predict("run", root=".", model="private/net.py:make"),
        pd.read_csv("run/predictions-test.csv"),
    )
    assert again["prob_1"].tolist() == pytest.approx(stored["prob_1"].tolist(), abs=1e-7)


def test_another_network_is_refused_on_loading():
    run(small_net())
    assert_repeats_its_predictions(load_model("run", model=small_net(seed=1)))
    with pytest.raises(UserError, match="computes other things"):
        load_model("run", model=small_net(nn.GELU))
    with pytest.raises(UserError, match="does not fit"):
        load_model("run", model=nn.Conv2d(3, 6, 3))
    with pytest.raises(UserError, match="Name no model"):
        load_model("finished", model=small_net())


@pytest.mark.parametrize("method", ["erm", "jtt", "lff", "disent", "moo"])
def test_training_leaves_the_users_module_alone(method):
    network = small_net().eval()
    before = copy.deepcopy(network.state_dict())
    run(network, method)
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert (network.training, network[0].weight.grad) == (False, None)
    model = load_model("run", model=network)
    assert_repeats_its_predictions(model)
    assert not torch.equal(model.backbones()[0].network[0].weight, network[0].weight)


def test_a_run_is_reused_only_for_the_same_network(caplog):
    def trains(*model):
        caplog.clear()
        with caplog.at_level(logging.INFO, "multiceleba.train"):
            run(*model, out=f"run{len(model)}")
        return "finished already" not in caplog.text

    assert [trains(), trains()] == [True, False]
    for change in [
        ("private/net.py", "ReLU", "GELU"),
        ("private/widths.py", "4", "5"),
        ("start.txt", "1", "2"),
    ]:
        edit(*change)
        assert trains()
    networks = small_net(), small_net(), small_net(seed=1), small_net(nn.GELU, seed=1)
    assert [trains(network) for network in networks] == [True, False, True, True]
    networks[-1][1].momentum = 0.5
    assert trains(networks[-1])


class Odd(nn.Conv2d):
    def __init__(self, fault):
        super().__init__(3, 4, 3)
        self.fault, self.lock = fault, threading.Lock() if fault == "lock" else None
        if fault == "closure":
            self.inner = inner = nn.Conv2d(4, 4, 1)
            self.finish = lambda planes: inner(planes)

    def forward(self, images):
        planes = super().forward(images)
        self.last = planes if self.fault == "history" else None
        return self.finish(planes) if self.fault == "closure" else planes


class WithExtraState(nn.Flatten):
    def get_extra_state(self):
        return {"count": 1}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Odd("lock"), "cannot be copied"),
        (Odd("history"), "cannot be copied"),
        (Odd("closure"), "still uses the original's weights"),
        (WithExtraState(), "cannot be saved"),
        (nn.Linear(5, 2), "cannot take 8 pixels"),
        (Returning(lambda x: (x, x)), "not clear which part"),
        (Returning(lambda x: x.mean(dim=0)), "For 5 images"),
        (Returning(lambda x: x.flatten(1).long()), "real numbers"),
        ("module:Net", "give a torch module"),
        ("private/net.py:nothing", "no function named nothing"),
        ("private/net.py", "FILE.py:FUNCTION"),
        ("os:getcwd", "Unknown model"),
        ("odd.py:number", "not int"),
        ("odd.py:Drawn", "register_buffer"),
    ],
)
def test_an_unusable_network_is_refused_before_training(model, message):
    Path("odd.py").write_text(
        "import torch\nnumber = lambda: 1\nclass Drawn(torch.nn.Module):\n"
        "    def __init__(self): super().__init__(); self.mix = torch.randn(192, 4)\n"
        "    def forward(self, x): return x.flatten(1) @ self.mix\n"
    )
    with pytest.raises(UserError, match=message):
        run(model)
    assert not Path("run").exists()


def test_a_sweep_of_files_in_two_folders_enters_no_path_and_not_the_papers_track(cli, jobs_run):
    Path("m.py").write_text("from reference_training import Method\nclass Mine(Method): pass")
    settings = {key: value for key, value in TINY.items() if key not in ("benchmark", "root", "preset")}
    command = ("sweep", "--benchmark", "folder", "--root", ".", "--entries", "entries", "--preset", "quick")
    command += ("--methods", "m.py", "--set", *(f"{key}={value}" for key, value in settings.items()))
    for _ in range(2):
        cli(*command, "--model", f"{Path.cwd()}/private/net.py:make")
    assert len(jobs_run) == 3
    text = Path("entries/mine-quick/entry.json").read_text()
    assert "private" not in text
    assert [json.loads(text)[key] for key in ("backbone", "pretraining")] == [
        "net.py:make",
        "the submitter's own",
    ]


def test_the_seeds_of_a_function_make_an_entry(cli):
    def make():
        return nn.Conv2d(3, 4, 3)

    runs = [train("erm", out=f"seed{seed}", seed=seed, model=make, **TINY) for seed in (0, 1, 2, 0)]
    assert not list(Path().glob("earlier-*"))
    assert load_model(runs[0], model=make).width == 4
    told = (
        "--name",
        "mine",
        "--pretraining",
        "none",
        "--code",
        "here",
        "--entries",
        "entries",
        "--root",
        ".",
    )
    cli("leaderboard", "add", *(run.folder for run in runs[:3]), *told)
    assert json.loads(Path("entries/mine/entry.json").read_text())["backbone"] == "module:make"


def test_a_modules_class_cannot_pass_for_the_papers_backbone():
    run(type("resnet18", (nn.Flatten,), {})())
    described = describe_runs([Path("run")], store.load("folder", ".").record)[0]
    assert (described["backbone"], described.keys() & {"pretraining", "code"}) == ("module:resnet18", set())


def test_the_probe_takes_a_function(cli, toy_root):
    command = ("analyze", "--benchmark", "toy", "--root", toy_root, "--resolution", 8, "--steps", 1, "--json")
    assert cli(*command, "--model", "private/net.py:make") != cli(*command, "--model", "mlp")
