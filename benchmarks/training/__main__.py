"""The product beside a stock and a tuned Lightning script, each in a process of its own.

python -m benchmarks.training                       # the paper's work, for a GPU
python -m benchmarks.training --backbones resnet50 --images 160 --contenders stock product
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from benchmarks.processes import run_measured
from pdlightning.phantoms import synth

PAPER_BACKBONES = ["resnet50", "vgg16", "inception_v3", "legacy_xception"]
CONTENDERS = ["stock", "tuned", "tuned-compiled", "bare", "product"]
VALIDATION_SHARE = 296 / 1528


def write_images(folder: Path, count: int) -> Path:
    """JPEGs of 612×733 in train/ and test/, in the paper's proportions."""
    synth("large", folder / "phantoms", subjects=count)
    files = sorted((folder / "phantoms").rglob("*.jpg"), key=lambda file: file.name)[:count]
    for number, file in enumerate(files):
        part = "test" if number < round(count * VALIDATION_SHARE) else "train"
        target = folder / "images" / part / ("PD" if file.parent.name == "PD" else "Non-PD") / file.name
        target.parent.mkdir(parents=True, exist_ok=True)
        file.rename(target)
    return folder / "images"


def measure(
    contender: str, images: Path, backbone: str, epochs: int, overrides: list[str]
) -> dict[str, float]:
    """Caches start cold. An epoch includes its validation. Start-up lasts to the end of the first one."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "benchmarks.training.contenders",
            contender,
            images,
            backbone,
            epochs,
        ]
        used = run_measured([*command, *overrides], Path(folder))
        record = json.loads(Path(folder, "record.json").read_bytes())
    ends = record["epoch_ends"]
    epoch = (ends[-1] - ends[0]) / (len(ends) - 1)
    times = {"epoch": epoch, "start": ends[0] - used.started, "total": used.seconds}
    return times | {"host_gb": used.peak_gb, "gpu_gb": record["gpu_bytes"] / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backbones", nargs="+", default=PAPER_BACKBONES)
    parser.add_argument("--contenders", nargs="+", default=CONTENDERS, choices=CONTENDERS)
    parser.add_argument("--images", type=int, default=1528)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument(
        "--set", nargs="+", default=[], help="key=value for the product; model.size binds all"
    )
    options = parser.parse_args()

    ratios: dict[str, list[float]] = {"stock": [], "tuned": []}
    with tempfile.TemporaryDirectory() as folder:
        images = write_images(Path(folder), options.images)
        print(f"{'':32}{'s/epoch':>9}{'start-up s':>12}{'host GB':>9}{'GPU GB':>8}")
        for backbone in options.backbones:
            epochs = {}
            for contender in options.contenders:
                result = measure(contender, images, backbone, options.epochs, options.set)
                epochs[contender] = result["epoch"]
                row = "{epoch:9.2f}{start:12.1f}{host_gb:9.1f}{gpu_gb:8.1f}".format(**result)
                print(f"{backbone:16}{contender:16}{row}", flush=True)
            for baseline, found in ratios.items():
                times = [seconds for name, seconds in epochs.items() if name.startswith(baseline)]
                if times and "product" in epochs:
                    found.append(min(times) / epochs["product"])
                    print(f"{backbone:16}{found[-1]:.2f}× the {baseline} script", flush=True)
            if {"bare", "product"} <= epochs.keys():
                print(
                    f"{backbone:16}{epochs['product'] / epochs['bare'] - 1:+.0%} over its bare steps",
                    flush=True,
                )
    for baseline, found in ratios.items():
        if len(found) > 1:
            print(f"Geometric mean: {geometric_mean(found):.2f}× the {baseline} script")


if __name__ == "__main__":
    main()
