from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import pdlightning
from pdlightning.data.datamodule import ImageDataModule
from pdlightning.inference.cnn.networks import Architecture, Network
from pdlightning.inference.errors import UserError
from pdlightning.inference.ink.encoders import Encoder
from pdlightning.inference.preprocess import Preprocessing
from pdlightning.methods.cnn import dry_run, weights
from pdlightning.methods.cnn.weights import build_network, check_network
from pdlightning.models.registry import find_model
from pdlightning.tracking.store import open_store
from tests import tiny


def from_file(scans, file, *more):
    return tiny.experiment(scans, "protocol.pretrained=true", f"model.weights={file}", *more)


def built(experiment):
    return build_network(experiment, ImageDataModule(experiment), download=True)


def test_our_own_weights_file_and_checkpoint_are_loaded_whole(trained, scans):
    (stored,) = find_model(trained).folder.rglob("weights.safetensors")
    torch.testing.assert_close(built(from_file(scans, stored)).state_dict(), load_file(stored))

    checkpoint = open_store().download(trained, "checkpoints/last.ckpt")
    last = {
        name.removeprefix("network."): value
        for name, value in tiny.checkpoint_of(trained)["state_dict"].items()
    }
    torch.testing.assert_close(built(from_file(scans, checkpoint)).state_dict(), last)
    other_head = built(from_file(scans, checkpoint, "model.head=backbone"))
    assert torch.equal(other_head.backbone.layer4[0].conv1.weight, last["backbone.layer4.0.conv1.weight"])


@pytest.mark.parametrize("head", ["backbone", "drawings"])
@pytest.mark.parametrize("prefix", ["", "model.", "net._orig_mod.encoder."])
def test_the_backbone_is_found_in_anyones_lightning_checkpoint(head, prefix):
    source = timm.create_model("test_convnext")  # whose feature extractor renames its layers
    state = {prefix + name: value for name, value in source.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state | {"loss.weight": torch.ones(2)}}, "theirs.ckpt")
    loaded = Network(Architecture("test_convnext", 2, 64, head=head), True, Path("theirs.ckpt"))
    wanted = {name.replace(".", "_"): value for name, value in source.state_dict().items()}
    for name, value in loaded.backbone.state_dict().items():
        assert name.startswith("head.fc") or torch.equal(value, wanted[name.replace(".", "_")])


def write_junk(kind, state):
    if kind == "other names":
        state = {"anything": torch.zeros(3)}
    elif kind == "one tensor short":
        del state["layer2.0.bn1.running_var"]
    elif kind == "not a number":
        state["conv1.0.weight"].fill_(torch.nan)
    elif kind == "no tensors":
        state = {"epoch": 3}
    elif kind == "objects":
        state = {"state_dict": state, "hyper_parameters": Preprocessing("resize", 48)}
    torch.save(state, "junk.pt")
    if kind == "text":
        Path("junk.pt").write_text("half a download")


@pytest.mark.parametrize("head", ["backbone", "drawings"])
@pytest.mark.parametrize(
    "kind", ["other names", "one tensor short", "not a number", "no tensors", "objects", "text"]
)
def test_a_file_that_leaves_weights_unloaded_is_refused_before_there_is_a_run(scans, kind, head):
    write_junk(kind, timm.create_model("test_resnet").state_dict())
    with pytest.raises(UserError, match=r"junk.pt doesn't hold weights for test_resnet"):
        pdlightning.train(from_file(scans, "junk.pt", f"model.head={head}"))
    assert open_store().search() == []


def test_the_ink_method_refuses_junk_before_there_is_a_run(scans):
    save_file({"anything": torch.zeros(3)}, "junk.safetensors")
    with pytest.raises(UserError, match=r"ink.resnet_weights.*it lacks"):
        Encoder.pretrained(Path("junk.safetensors"))
    with pytest.raises(UserError, match=r"ink.resnet_weights.*it lacks"):
        pdlightning.train(
            {"data.root": scans, "model.method": "ink", "ink.resnet_weights": "junk.safetensors"}
        )
    assert open_store().search() == []


def test_a_network_that_would_fail_after_training_is_refused_before_there_is_a_run(scans, monkeypatch):
    monkeypatch.setattr(Network, "embed", lambda *_: [].ndim)
    with pytest.raises(UserError, match="scoring fails"):
        pdlightning.train(tiny.experiment(scans, "model.size=41"))
    assert open_store().search() == []


def test_the_dry_run_is_made_once_and_draws_no_random_number(monkeypatch):
    architecture, state = Architecture("test_resnet", 2, 43), torch.get_rng_state()
    operations = dry_run.dry_run(architecture, frozen=False)
    assert "Convolution" in operations and torch.equal(torch.get_rng_state(), state)
    monkeypatch.setattr(dry_run, "Network", None)
    assert dry_run.dry_run(architecture, frozen=False) == operations


def test_an_operation_without_a_deterministic_gradient_is_refused_on_a_gpu(monkeypatch):
    def with_pooling(network, features):
        return network.backbone.forward_head(torch.nn.functional.adaptive_avg_pool2d(features, 7))

    monkeypatch.setattr(Network, "classify", with_pooling)
    experiment = tiny.experiment("scans", "model.head=backbone", "trainer.deterministic=true")
    check_network(experiment, Preprocessing("resize", 45), ["a", "b"])
    monkeypatch.setattr(weights, "device_for", lambda *_: torch.device("cuda"))
    with pytest.raises(UserError, match=r"needs AdaptiveAvgPool2D.*trainer.deterministic=false"):
        check_network(experiment, Preprocessing("resize", 45), ["a", "b"])
