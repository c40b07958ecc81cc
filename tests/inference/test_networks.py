import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.nn.functional import cross_entropy

from pdlightning.inference.cnn.gradcam import grad_cam
from pdlightning.inference.cnn.networks import Architecture, Network
from pdlightning.inference.cnn.predictor import NetworkPredictor
from pdlightning.inference.errors import UserError
from pdlightning.inference.predictor import load_predictor, save_predictor
from pdlightning.inference.preprocess import Preprocessing

SLOW = [("vgg16", 32), ("resnet50", 64), ("inception_v3", 96), ("legacy_xception", 80)]


@pytest.mark.parametrize(
    ("backbone", "size", "head"),
    [
        ("test_resnet", 48, "drawings"),
        ("test_vit", 64, "backbone"),
        pytest.param("vgg19", 32, "drawings", marks=pytest.mark.slow),
        *(pytest.param(*case, "backbone", marks=pytest.mark.slow) for case in SLOW),
    ],
)
def test_a_backbone_learns_explains_and_reloads(backbone, size, head, tmp_path):
    torch.manual_seed(0)
    network = Network(Architecture(backbone, classes=3, size=size, head=head))
    cross_entropy(network(torch.rand(2, 1, size, size)), torch.tensor([0, 2])).backward()
    assert all(parameter.grad is not None for parameter in network.parameters())

    predictor = NetworkPredictor(network, Preprocessing("resize", size), list("abc"))
    images = list(np.random.default_rng(0).integers(0, 255, (2, 1, size, size), dtype=np.uint8))
    assert predictor.explain(images[0]).shape == (224, 224, 3)
    save_predictor(predictor, tmp_path)
    alone = load_predictor(tmp_path).predict(images[1:]).probabilities
    np.testing.assert_allclose(alone, predictor.predict(images).probabilities[1:], atol=1e-6)


def test_grad_cam_points_at_what_decides():
    torch.manual_seed(0)
    network = Network(Architecture("test_resnet", classes=2, size=128))
    images = torch.zeros(8, 1, 128, 128)
    images[:4, :, :32, :32] = 1
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(20):
        optimizer.zero_grad()
        cross_entropy(network(images), torch.tensor([1] * 4 + [0] * 4)).backward()
        optimizer.step()
    heat = grad_cam(network, images)[0, 0]
    assert heat.shape == (8, 8)  # the last map would be 4×4
    assert heat[:4, :4].max() == 1 and heat[4:, 4:].max() < 0.5


def test_local_weights_are_loaded_and_never_replaced_by_random_ones(tmp_path):
    source = timm.create_model("test_resnet")
    save_file(source.state_dict(), tmp_path / "w.safetensors")
    architecture = Architecture("test_resnet", 2, 48, normalise=True)
    loaded = Network(architecture, pretrained=True, weights=tmp_path / "w.safetensors")
    assert torch.equal(loaded.backbone.layer1[0].conv1.weight, source.layer1[0].conv1.weight)
    with pytest.raises(UserError, match="doesn't hold weights for resnet10t"):
        Network(Architecture("resnet10t", 2, 48), pretrained=True, weights=tmp_path / "w.safetensors")
    with pytest.raises(UserError, match="Did you mean resnet50"):
        Network(Architecture("resnt50", 2, 48))
