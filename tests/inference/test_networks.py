import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from timm.models.vgg import ConvMlp
from torch.nn.functional import cross_entropy

from pdlightning.inference.cnn import networks
from pdlightning.inference.cnn.gradcam import grad_cam
from pdlightning.inference.cnn.networks import Architecture, Network
from pdlightning.inference.cnn.predictor import NetworkPredictor
from pdlightning.inference.errors import UserError
from pdlightning.inference.predictor import load_predictor, save_predictor
from pdlightning.inference.preprocess import Preprocessing
from pdlightning.methods.cnn.dry_run import _backward_operations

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
    loss = cross_entropy(network(torch.rand(2, 1, size, size)), torch.tensor([0, 2]))
    assert "AdaptiveAvgPool2D" not in _backward_operations(loss)  # trainer.deterministic on a GPU
    loss.backward()
    assert all(parameter.grad is not None for parameter in network.parameters())

    predictor = NetworkPredictor(network, Preprocessing("resize", size), list("abc"))
    images = list(np.random.default_rng(0).integers(0, 255, (2, 1, size, size), dtype=np.uint8))
    assert predictor.explain(images[0]).shape == (224, 224, 3)
    if backbone == "vgg16":  # its half a gigabyte would take longer to save than all the others
        return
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone", "size", "head", "side"),
    [
        ("coat_lite_tiny", 64, "backbone", 8),  # a class token that it doesn't declare
        ("crossvit_tiny_240", 240, "backbone", 14),  # two branches
        ("pit_ti_distilled_224", 112, "backbone", 7),  # only the class tokens come out, for two classifiers
        ("swin_tiny_patch4_window7_224", 64, "drawings", 8),  # channels last
    ],
)
def test_a_backbone_of_another_build_is_frozen_scored_and_explained(backbone, size, head, side):
    torch.manual_seed(0)
    network, images = Network(Architecture(backbone, 2, size, head=head)), torch.rand(2, 1, size, size)
    network.freeze_backbone()
    cross_entropy(network(images), torch.tensor([0, 1])).backward()
    trained = {name for name, parameter in network.named_parameters() if parameter.grad is not None}
    assert trained == {name for name, _ in network.named_parameters() if "head" in name}

    predictor = NetworkPredictor(network, Preprocessing("resize", size), list("ab"))
    output, embeddings = predictor.predict_and_embed(list((images * 255).byte().numpy()))
    assert output.probabilities.shape == (2, 2) and embeddings.ndim == 2 and len(embeddings) == 2
    heat = grad_cam(network, images)
    assert heat.shape == (2, 1, side, side) and heat.max() == 1


@pytest.mark.parametrize("side", range(1, 9))
def test_vgg_enlarges_a_small_map_as_timm_does_without_adaptive_pooling(side):
    stock, features = ConvMlp(4, 8).eval(), torch.rand(2, 4, side, side, requires_grad=True)
    expected = stock(features)
    stock.register_forward_pre_hook(networks._enlarge_for_vgg)
    torch.testing.assert_close(stock(features), expected)
    assert "AdaptiveAvgPool2D" not in _backward_operations(stock(features).sum())
    assert ("AdaptiveAvgPool2D" in _backward_operations(expected.sum())) == (side < 7)
