import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from pdlightning.inference.errors import UserError
from pdlightning.inference.ink.drawing import find_drawing
from pdlightning.inference.ink.encoders import Encoder
from tests.drawings import drawn


def as_published(state):
    """timm's tensors under the names in facebook/dinov2-small."""
    published = {
        "embeddings.cls_token": state["cls_token"],
        "embeddings.mask_token": torch.zeros(1, 384),
        "embeddings.position_embeddings": state["pos_embed"],
    }
    for end in ("weight", "bias"):
        published[f"embeddings.patch_embeddings.projection.{end}"] = state[f"patch_embed.proj.{end}"]
        published[f"layernorm.{end}"] = state[f"norm.{end}"]
        for n in range(12):
            theirs, ours = f"encoder.layer.{n}", f"blocks.{n}"
            for part, third in zip(
                ("query", "key", "value"), state[f"{ours}.attn.qkv.{end}"].chunk(3), strict=True
            ):
                published[f"{theirs}.attention.attention.{part}.{end}"] = third.clone()
            published[f"{theirs}.attention.output.dense.{end}"] = state[f"{ours}.attn.proj.{end}"]
            for part in ("norm1", "norm2", "mlp.fc1", "mlp.fc2"):
                published[f"{theirs}.{part}.{end}"] = state[f"{ours}.{part}.{end}"]
            for part in "12":
                published[f"{theirs}.layer_scale{part}.lambda1"] = state[f"{ours}.ls{part}.gamma"]
    return published


@pytest.mark.slow
def test_dino_takes_its_publishers_file_and_is_stored_whole(tmp_path):
    state = timm.create_model("vit_small_patch14_dinov2", num_classes=0, init_values=0.5).state_dict()
    save_file(as_published(state), tmp_path / "model.safetensors")
    encoder = Encoder.pretrained("dino", tmp_path / "model.safetensors")
    assert all(torch.equal(tensor, state[name]) for name, tensor in encoder.network.state_dict().items())
    encoder.save(tmp_path / "stored")
    ink = find_drawing(np.asarray(drawn("wave"))).ink[::4, ::4]
    assert Encoder.load("dino", tmp_path / "stored")(np.rot90(ink).copy()) == pytest.approx(
        encoder(ink), abs=1e-4
    )


def test_resnet_features_follow_the_stroke_and_not_the_margin_or_the_way_up():
    encoder = Encoder.pretrained("resnet", None)
    steady, shaky = (find_drawing(np.asarray(drawn("spiral", tremor=tremor))).ink for tremor in (0, 2))
    features = encoder(steady)
    moved = encoder(np.pad(np.rot90(steady), ((0, 1), (2, 0))))
    assert np.linalg.norm(moved - features) < 0.2 * np.linalg.norm(encoder(shaky) - features)


@pytest.mark.parametrize("view", ["resnet", "dino"])
def test_a_wrong_weights_file_names_its_key(tmp_path, view):
    with pytest.raises(UserError, match=f"ink.{view}_weights"):
        Encoder.pretrained(view, tmp_path / "missing.safetensors")
