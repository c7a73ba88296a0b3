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
from reference_training.networks.folding import folded
from reference_training.networks.recompute import recompute_large_activations
from reference_training.networks.small_maps import convolution_by_lines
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


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (4, 4), (7, 6)])
def test_a_convolution_by_lines_has_the_same_values_and_gradients(shape, stride):
    parts = [torch.randn(size).double().requires_grad_() for size in [(2, 3, *shape), (5, 3, 3, 3), (5,)]]
    ours, theirs = convolution_by_lines(*parts, stride), F.conv2d(*parts, stride, padding=1)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), parts) for y in (ours, theirs)))


def test_a_resnet_in_bfloat16_follows_float32_on_small_maps():
    torch.manual_seed(0)
    model, images = Classifier(Architecture("resnet18", 8, Preprocessing())).eval(), torch.randn(2, 3, 32, 32)
    direction = {name: p.detach() * torch.rand_like(p) for name, p in Aside(model).trained().items()}

    def results(bfloat16):
        model.mixed_precision = bfloat16
        gradient = torch.autograd.grad(model(images).square().sum(), model.backbone.layer3[0].conv1.weight)
        return *OutputTangent()(Aside(model), direction, images), *gradient, folded(model)(images)

    for exact, rounded in zip(results(False), results(True), strict=True):
        assert 0 < (rounded - exact).norm() < 0.2 * exact.norm()


@pytest.mark.parametrize("name", ["mlp", "pixelnet"])
def test_the_input_scale_is_applied_once(name):
    plain, scaled = (
        Classifier(Architecture(name, 2, Preprocessing(size=8), input_scale=scale)).eval() for scale in (1, 7)
    )
    scaled.load_state_dict(plain.state_dict())
    images = torch.randn(4, 3, 8, 8)
    torch.testing.assert_close(scaled(images), plain(7 * images))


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
