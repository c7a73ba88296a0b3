"""Finding where a network's evidence lies, and networks that see only that part."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from multiceleba import MultiCelebA, make_benchmark
from reference_training import load_features, load_model, train
from reference_training.data.split import Batch
from reference_training.engine import checkpoint, loop
from reference_training.methods.probe_adjustment import ProbeAdjustment
from reference_training.networks.window import Window
from reference_training.parts.focus import box_around, is_narrow, sensitivity
from tests.training.rig import close

SETTINGS = {"benchmark": "spot", "model": "mlp", "resolution": 16, "flip": False, "crop_area": 1}
SETTINGS |= {"steps": 100, "batch_size": 32, "optimizer": "sgd", "lr": 0.1, "weight_decay": 0.02}
SETTINGS |= {"frozen": 0, "averaging": 0, "zoom_after": 0.6, "strengths": (0,), "tempering": 1}


def test_a_window_enlarges_its_box_as_pillow_does():
    pixels = np.random.default_rng(0).random((16, 16), dtype=np.float32)
    images, window = torch.tensor(pixels).expand(2, 3, 16, 16), Window()
    close(window(images), images)
    window.box.copy_(torch.tensor([[2, 7], [8, 15]]) / 16)
    wanted = Image.fromarray(pixels).resize((16, 16), Image.Resampling.BILINEAR, box=(2, 7, 8, 15))
    close(window(images)[1, 2], np.asarray(wanted), 1e-5)


@pytest.mark.parametrize(("left", "top", "right", "bottom"), [(0, 0, 20, 20), (3, 10, 8, 19), (19, 0, 20, 1)])
def test_the_box_is_the_part_that_a_network_reads(left, top, right, bottom):
    def logits_of(images):
        return images[:, :, top:bottom, left:right].sum(dim=(2, 3))

    batch = Batch(torch.rand(4, 3, 20, 20), torch.tensor([0, 1, 2, 0]), torch.arange(4), 0)
    box = box_around(sensitivity(logits_of, [batch, batch]))
    close(20 * box, [[left, top], [right, bottom]], 1e-4)
    assert is_narrow(box) == (right - left < 20)


def test_a_network_that_passes_no_gradient_to_the_pixels_gets_no_zoom():
    layer, batch = nn.Linear(3, 2), Batch(torch.rand(2, 3, 4, 4), torch.arange(2), torch.arange(2), 0)
    assert not is_narrow(box_around(sensitivity(lambda x: layer(x.detach().mean(dim=(2, 3))), [batch])))


@pytest.fixture(scope="module")
def spot_root(tmp_path_factory):
    """The class is the brightness of a spot of 3 by 3 pixels, in faint noise."""
    folder, rng = tmp_path_factory.mktemp("spot"), np.random.default_rng(0)
    for number in range(300):
        pixels = rng.normal(115, 4, (16, 16, 3))
        pixels[10:13, 3:6] = rng.normal(70 + 90 * (number % 2), 15)
        (path := folder / "images" / f"{number % 2}" / f"{number}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    make_benchmark(folder=folder / "images", name="spot", root=folder)
    return folder


@pytest.mark.usefixtures("quick_reports")
def test_a_run_zooms_in_on_a_planted_spot_and_its_window_stays_with_its_weights(spot_root):
    run = train("recommended-unlabelled", "quick", root=spot_root, **SETTINGS)
    model = load_model(run.folder)
    close(16 * model.window.box, [[3, 10], [6, 13]], 0.7)
    assert run.test["accuracy"] > 90
    images = next(iter(MultiCelebA(spot_root, "test", benchmark="spot").loader(batch_size=300, size=16)))[0]
    covered = images.clone()
    covered[:, :, :8] = covered[:, :, :, 8:] = 9
    assert torch.equal(model(covered), model(images))
    close(
        load_features("test", benchmark="spot", weights=str(run.folder), root=spot_root),
        model.features(images),
        0.05,
    )
    head = train("erm", "features", benchmark="spot", weights=str(run.folder), steps=2, root=spot_root)
    assert torch.equal(load_model(head.folder).window.box, model.window.box)


@pytest.mark.usefixtures("quick_reports")
def test_a_zoom_that_loses_the_evidence_is_undone_even_by_a_run_that_is_killed_in_each_stage(
    spot_root, monkeypatch
):
    monkeypatch.setattr(ProbeAdjustment, "evidence", lambda _: torch.tensor([[0.6, 0.0], [0.9, 0.3]]))
    options = SETTINGS | {"root": spot_root, "eval_every": 20}
    run = train("recommended-unlabelled", "quick", out="unbroken", **options)
    assert load_model(run.folder).window.box.tolist() == [[0, 0], [1, 1]]
    assert run.test["accuracy"] > 90

    def save_and_die(path, state, progress, save=checkpoint.save):
        save(path, state, progress)
        if progress.step == 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "save", save_and_die)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            train("recommended-unlabelled", "quick", out="resumed", **options)
    train("recommended-unlabelled", "quick", out="resumed", **options)
    assert Path("resumed/model.safetensors").read_bytes() == Path("unbroken/model.safetensors").read_bytes()


class ThroughNumpy(nn.Linear):
    def forward(self, images):
        return super().forward(torch.from_numpy(images.numpy().clip(-3, 3)).flatten(1))


@pytest.mark.usefixtures("quick_reports")
def test_a_network_that_cannot_be_derived_by_its_pixels_trains_on_whole_images(spot_root, caplog):
    options = SETTINGS | {"model": ThroughNumpy(3 * 16**2, 4), "steps": 4}
    run = train("recommended-unlabelled", "quick", root=spot_root, **options)
    assert "There is no zoom" in caplog.text
    assert load_model(run.folder, model=options["model"]).window.box.tolist() == [[0, 0], [1, 1]]


@pytest.mark.usefixtures("quick_reports")
def test_a_table_with_other_columns_but_no_bias_can_be_trained_on(spot_root, tmp_path):
    rows = [f"{n % 2}/{n}.png,{n % 2},{'ab'[n // 2 % 2]}" for n in range(60)]
    (table := tmp_path / "spot.csv").write_text("\n".join(["file,label,site", *rows]))
    name = make_benchmark(table, source=spot_root / "images", root=tmp_path)
    run = train("erm", "quick", benchmark=name, model="mlp", resolution=16, steps=2, root=tmp_path)
    assert run.test["balanced"] == run.test["accuracy"]  # The classes are equally common.
