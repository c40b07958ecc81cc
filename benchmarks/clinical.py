"""Time to a result on raw clinical phantoms. Each command has a new process, store and cache.

python -m benchmarks.clinical network [--scans 200]      # clinical.yaml's network beside the paper's ResNet50
python -m benchmarks.clinical study [--scans 100 1000]   # the whole study's time and memory
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.processes import run_measured
from pdlightning import synth

STUDY = Path(__file__).parents[1] / "experiments" / "datspect" / "clinical.yaml"
PAPER = {"model.backbone": "resnet50", "protocol.base": "optimized-transfer", "protocol.epochs": 50}


def command(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        used = run_measured([sys.executable, "-m", "pdlightning", *arguments, "--json"], Path(folder))
    return used, json.loads(used.output)


def network(scans):
    shared = {"data.root": str(scans), "split.test": 0.4, "outputs.figures": False}
    seconds = {}
    for name, settings in (
        ("clinical", yaml.safe_load(STUDY.read_text())["cells"]["network"]),
        ("paper", PAPER),
    ):
        file = scans.with_name(f"{name}.yaml")
        file.write_text(yaml.safe_dump(shared | settings))
        used, result = command("train", file)
        seconds[name] = used.seconds
        print(f"{name:10}{used.seconds:7.1f} s, test AUROC {result['metrics']['test/auroc']:.3f}", flush=True)
    print(f"{seconds['paper'] / seconds['clinical']:.1f}× as fast")


def study(scans):
    used, result = command("study", STUDY, f"data.root={scans}")
    auroc = result["metrics"]["test/auroc"]
    print(
        f"{scans.name} scans: {used.seconds:.0f} s, {used.peak_gb:.2f} GB, test AUROC {auroc:.3f}", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["network", "study"])
    parser.add_argument("--scans", type=int, nargs="+")
    options = parser.parse_args()
    part, counts = (network, [200]) if options.part == "network" else (study, [100, 1000])
    for count in options.scans or counts:
        with tempfile.TemporaryDirectory() as folder:
            part(synth("clinical", Path(folder, str(count)), count))


if __name__ == "__main__":
    main()
