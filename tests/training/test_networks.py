from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import torchvision

from multiceleba import UserError
from multiceleba.benchmark.record import Preprocessing
from reference_training.models import Architecture, Classifier
from reference_training.stem import folded_convolution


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
