import copy
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import torchvision

from multiceleba import UserError
from multiceleba.benchmark.record import Preprocessing
from reference_training.networks.classifier import Architecture, Classifier
from reference_training.networks.recompute import recompute_large_activations
from reference_training.networks.stem import folded_convolution
from reference_training.weighting.calls import Aside
from reference_training.weighting.slopes import whole_gradient
from reference_training.weighting.tangent import OutputTangent


def test_torchvisions_weights_give_torchvisions_features():
    theirs, images = torchvision.models.resnet18().eval(), torch.randn(2, 3, 32, 32)
    safetensors.torch.save_file(theirs.state_dict(), "theirs.safetensors")
    ours = Classifier(Architecture("resnet18", 2, Preprocessing())).eval()
    ours.load_backbone(Path("theirs.safetensors"))
    theirs.fc = torch.nn.Identity()
    torch.testing.assert_close(ours.features(images), theirs(images))

    torch.save(theirs.state_dict(), "pickled.pth")
    with pytest.raises(UserError, match="they are not read"):
        ours.load_backbone(Path("pickled.pth"))
    with pytest.raises(UserError, match="does not fit mlp"):
        Classifier(Architecture("mlp", 2, Preprocessing(size=8))).load_backbone(Path("theirs.safetensors"))


def test_a_timm_model_gets_its_own_normalisation():
    inputs, pixels = Preprocessing(size=32), torch.rand(2, 3, 32, 32)
    model = Classifier(Architecture("test_vit", 2, inputs)).eval()
    normalised = torchvision.transforms.Normalize(inputs.mean, inputs.std)(pixels)
    torch.testing.assert_close(
        model.features(normalised), model.backbone((pixels - 0.5) / 0.5), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("shape", [(32, 32), (17, 20)])
def test_the_folded_stem_is_the_same_convolution(shape):
    images, kernel = torch.randn(2, 3, *shape).double(), torch.randn(5, 3, 7, 7).double()
    torch.testing.assert_close(
        folded_convolution(images, kernel), F.conv2d(images, kernel, stride=2, padding=3)
    )


@pytest.mark.parametrize(("name", "patch"), [("bagnet18", 43), ("pixelnet", 1)])
def test_a_biased_network_sees_only_patches(name, patch):
    torch.manual_seed(0)
    backbone = Classifier(Architecture(name, 2, Preprocessing())).backbone.eval()
    local = backbone.forward_features if name == "bagnet18" else backbone[:-2]
    images = torch.randn(8, 3, 96, 96, requires_grad=True)
    local(images)[:, :, 1, 1].sum().backward()
    assert images.grad.abs().sum(dim=(0, 1, 2)).count_nonzero() == patch


@pytest.fixture
def plain_and_recomputing(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("reference_training.networks.recompute._LARGE_INPUT", 0)
    plain = Classifier(Architecture("resnet18", 2, Preprocessing())).double()
    original = copy.deepcopy(plain)
    recompute_large_activations(original.backbone)
    return plain, copy.deepcopy(original)  # A copy must use its own weights.


def test_recomputing_changes_no_gradient_tangent_or_running_statistic(plain_and_recomputing):
    images = torch.randn(4, 3, 32, 32).double()

    def step(model):
        loss = model(images).square().sum()
        model.eval()  # The repeat must not follow the model's later mode.
        loss.backward()
        aside = Aside(model.train())
        tangent = OutputTangent()(aside, whole_gradient(aside.trained()), images)
        statistics = [buffer for name, buffer in model.named_buffers() if "running" in name]
        return loss, [p.grad for p in model.parameters()], tangent, statistics, model.eval()(images)

    torch.testing.assert_close(*map(step, plain_and_recomputing))


def test_recomputing_keeps_under_a_third_of_the_activations(plain_and_recomputing):
    def kept(model):
        sizes = {}

        def note(tensor):
            sizes[tensor.data_ptr()] = tensor.numel() * (tensor.ndim == 4 and len(tensor) == 2)
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            model(torch.randn(2, 3, 32, 32).double())
        return sum(sizes.values())

    plain, recomputing = map(kept, plain_and_recomputing)
    assert 0 < recomputing < plain / 3


@pytest.mark.parametrize(("share", "trained_layers"), [(0, 3), (0.48, 3), (0.5, 2), (0.75, 1), (1, 0)])
def test_freezing_counts_weights_from_the_input(share, trained_layers):
    model = Classifier(Architecture("mlp", 2, Preprocessing(size=8), encoders=2))  # 19,300 + 2 x 10,100
    model.freeze(share)
    for backbone in model.backbone:
        trained = [layer.weight.requires_grad for layer in backbone[1::2]]
        assert trained == [False] * (3 - trained_layers) + [True] * trained_layers
    assert model.head.weight.requires_grad
