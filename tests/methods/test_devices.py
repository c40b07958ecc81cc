"""What a run does with GPUs, shown on a CPU with a stand-in for `torch.cuda`."""

import copy

import pytest
import timm
import torch
from lightning import Trainer
from lightning.pytorch.plugins import TorchSyncBatchNorm
from lightning.pytorch.utilities import rank_zero_only
from timm.layers import BatchNormAct2d
from torch import nn

import pdlightning
from pdlightning.distributed import RankInfo, launcher_rank
from pdlightning.inference.errors import UserError
from pdlightning.methods.cnn import precision as precisions
from pdlightning.methods.cnn.batch_norm import SyncedBatchNorm
from pdlightning.methods.cnn.devices import announce_hardware, device_for, trainer_arguments
from pdlightning.studies.executors.placement import this_machine
from pdlightning.tracking.store import open_store
from tests import tiny

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_120"]

CPU = torch.device("cpu")


def experiment(*settings):
    return tiny.experiment("scans", "trainer.accelerator=auto", *settings)


@pytest.fixture
def gpus(monkeypatch):
    def install(count=1, capability=(9, 0), driver_works=True):
        answers = {
            "device_count": count,
            "is_available": driver_works,
            "get_device_capability": capability,
            "get_arch_list": CUDA_13,
            "get_device_name": "Card",
            "is_bf16_supported": capability >= (8, 0),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        monkeypatch.setattr(torch.version, "hip", None)

    return install


def test_a_run_logs_its_device_and_precision(trained):
    tags = open_store().run(trained).tags
    native = "bf16-mixed" if precisions.has_bfloat16(CPU) else "32-true"
    assert [tags[f"hardware.{name}"] for name in ("device", "devices", "precision")] == ["CPU", "1", native]


@pytest.mark.slow
@pytest.mark.skipif(not precisions.has_bfloat16(CPU), reason="needs a processor with bfloat16")
def test_mixed_precision_follows_the_losses_of_float32(trained, scans):
    full = pdlightning.train(tiny.experiment(scans, "trainer.precision=32")).run_id
    for key in ("train/loss", "val/loss"):
        mixed, plain = ([loss for _, loss in tiny.points_of(run)[key]] for run in (trained, full))
        assert mixed != plain and mixed == pytest.approx(plain, abs=0.02)


@pytest.mark.parametrize(
    ("is_native", "backbone", "is_own_module", "expected"),
    [
        (True, "resnet50", False, "bf16-mixed"),
        (False, "resnet50", False, "32-true"),
        (True, "efficientnet_b0.ra_in1k", False, "32-true"),
        (True, "resnet50", True, "32-true"),
    ],
)
def test_a_cpu_mixes_only_where_that_is_faster(monkeypatch, is_native, backbone, is_own_module, expected):
    monkeypatch.setattr(precisions, "has_bfloat16", lambda device: is_native)
    chosen = precisions.precision_for(
        experiment(f"model.backbone={backbone}"), CPU, is_own_module=is_own_module
    )
    assert chosen == expected


@pytest.mark.parametrize(
    ("is_native", "chosen", "expected"),
    [
        (True, "bf16-mixed", "bf16-mixed"),
        (True, "32-true", "32-true"),
        (True, None, "32-true"),
        (False, "bf16-mixed", "32-true"),
    ],
)
def test_a_resume_keeps_the_run_s_precision_unless_it_would_be_emulated(
    monkeypatch, is_native, chosen, expected
):
    monkeypatch.setattr(precisions, "has_bfloat16", lambda device: is_native)
    assert precisions.with_precision(experiment(), CPU, chosen).trainer.precision == expected


@pytest.mark.parametrize(
    ("capability", "precision"), [((7, 5), "32-true"), ((8, 9), "bf16-mixed"), ((13, 0), "bf16-mixed")]
)
def test_a_card_that_torch_has_code_for_is_used_and_named(gpus, capfd, capability, precision):
    gpus(2, capability)
    tags = announce_hardware(experiment(), RankInfo(world_size=2))
    assert tags == {"hardware.device": "Card", "hardware.devices": 2, "hardware.precision": precision}
    assert capfd.readouterr().err.startswith("Device: 2 × Card, in ")


@pytest.mark.parametrize(
    ("machine", "cause"),
    [({"driver_works": False}, "driver is too old"), ({"capability": (7, 0)}, "compute capability 7.0")],
)
def test_an_old_driver_or_card_gets_a_message(gpus, capfd, machine, cause):
    gpus(2, **machine)
    assert announce_hardware(experiment(), RankInfo())["hardware.device"] == "CPU"
    assert cause in capfd.readouterr().err
    for needs_gpus, rank_info in [
        (experiment("trainer.accelerator=gpu"), RankInfo()),
        (experiment("trainer.devices=2"), RankInfo()),
        (experiment(), RankInfo(world_size=2)),
    ]:
        with pytest.raises(UserError, match=f"{cause}.*trainer.accelerator=cpu"):
            device_for(needs_gpus, rank_info)


def test_a_study_counts_no_gpu_behind_an_old_driver(gpus):
    gpus(2, driver_works=False)
    assert this_machine([experiment()]).gpus == {}


def test_each_rank_gets_its_own_gpu_or_is_refused(gpus):
    third = RankInfo(rank=5, world_size=6, local_rank=2)
    gpus(4)
    arguments = trainer_arguments(experiment(), third)
    assert arguments["devices"] == [2]
    assert any(isinstance(plugin, SyncedBatchNorm) for plugin in arguments["plugins"])
    gpus(1)  # srun --gpus-per-task=1
    assert device_for(experiment(), third).index == 0
    gpus(2)
    with pytest.raises(UserError, match="Rank 5 has no GPU"):
        device_for(experiment(), third)


@pytest.mark.parametrize("nodes", [[0, 1, 0, 1], [0, 0, 0, 1], [0, 0, 1]], ids=["cyclic", "3+1", "2+1"])
def test_lightning_keeps_the_launchers_ranks(nodes, monkeypatch):
    monkeypatch.setattr(rank_zero_only, "rank", 0)  # a Trainer sets it for the whole process
    for rank, node in enumerate(nodes):
        local = nodes[:rank].count(node)
        step = {"PROCID": rank, "STEP_NUM_TASKS": len(nodes), "LOCALID": local, "NODEID": node}
        for name, value in step.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        arguments = trainer_arguments(experiment("trainer.accelerator=cpu"), launcher_rank())
        trainer = Trainer(**arguments | {"deterministic": None, "benchmark": None}, logger=False)
        found = trainer.global_rank, trainer.world_size, trainer.local_rank, trainer.node_rank
        assert found == (rank, len(nodes), local, node)
        assert trainer.distributed_sampler_kwargs == {"num_replicas": len(nodes), "rank": rank}
        assert trainer.strategy.root_device.type == "cpu"


def outputs(network, images):
    """In training and in evaluation mode, from a copy, since training moves the statistics."""
    network = copy.deepcopy(network)
    with torch.no_grad():
        return [network.train(mode).forward_features(images) for mode in (True, False)]


@pytest.mark.parametrize(
    ("backbone", "size", "options"),
    [
        ("resnet50", 64, {}),
        ("vgg16", 32, {"mlp_ratio": 0.01}),
        ("inception_v3", 80, {}),
        ("legacy_xception", 64, {}),
    ],
)
def test_a_paper_backbone_is_the_same_network_with_synchronised_batch_norm(backbone, size, options):
    network, images = timm.create_model(backbone, **options), torch.rand(2, 3, size, size)
    layers, names, before = list(network.modules()), list(network.state_dict()), outputs(network, images)
    if backbone == "inception_v3":  # which Lightning's own plugin changes
        assert not torch.allclose(
            outputs(TorchSyncBatchNorm().apply(copy.deepcopy(network)), images)[0], before[0]
        )

    plugin = SyncedBatchNorm()
    assert plugin.apply(network) is network
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
    assert list(network.state_dict()) == names
    torch.testing.assert_close(outputs(network, images), before, rtol=0, atol=0)

    assert list(plugin.revert(network).modules()) == layers
    torch.testing.assert_close(outputs(network, images), before, rtol=0, atol=0)


def test_a_users_own_layers_come_back_with_what_they_learnt(capfd):
    class Doubled(nn.BatchNorm2d):
        def forward(self, images):
            return 2 * super().forward(images)

    shared = BatchNormAct2d(3)
    network = nn.Sequential(shared, Doubled(3), shared, nn.Flatten(), nn.BatchNorm1d(12, affine=False))
    plain, plugin, images = copy.deepcopy(network), SyncedBatchNorm(), torch.rand(4, 3, 2, 2).double()
    plugin.apply(network)
    assert "Doubled has a `forward` of its own" in capfd.readouterr().err
    for one in (network, plain):
        one.double()(images)  # the cast replaces tensors, as a move to a GPU does
        one.eval()
    plugin.revert(network)
    assert network[0] is network[2] is shared
    torch.testing.assert_close(network.state_dict(), plain.state_dict())
    torch.testing.assert_close(network(images), plain(images))


@pytest.mark.gpu
def test_vgg_trains_deterministically_on_small_images_and_names_its_gpu(scans):
    settings = ["trainer.accelerator=gpu", "trainer.deterministic=true", "model.backbone=vgg16"]
    vgg = tiny.experiment(scans, *settings, "model.head=backbone", "model.size=96", "protocol.epochs=1")
    first, second = (pdlightning.train(vgg).run_id for _ in range(2))
    assert tiny.state_of(first) == tiny.state_of(second)
    assert open_store().run(first).tags["hardware.device"] == torch.cuda.get_device_name(0)
