"""Whether a fast path learns as float32 does: the same seeds and split, on phantoms with faint signs.

python -m benchmarks.learning [--seeds 5] [--set trainer.precision=bf16-mixed]
"""

import argparse
import io
import tempfile
from contextlib import chdir, redirect_stderr
from pathlib import Path

import numpy as np
from scipy import stats

from pdlightning import synth, train

QUICKSTART = Path(__file__).parents[1] / "experiments" / "quickstart.yaml"
EFFECT = 0.5  # with the usual signs, every path scores 1.0
SETTINGS = ["protocol.epochs=15", "protocol.restart_epochs=15", "split.test=0.5", "outputs.figures=false"]


def compare_learning(fast: list[str], shared: list[str], seeds: int, subjects: int = 500) -> None:
    """Prints each path's test AUROC by seed, and the mean difference with its 95% interval."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stderr(io.StringIO()):
        settings = [f"data.root={synth('small', 'scans', subjects, effect=EFFECT)}", *SETTINGS, *shared]
        scores = {
            " ".join(path): [
                train(QUICKSTART, [*settings, *path, f"seed={seed}"]).metrics["test/auroc"]
                for seed in range(seeds)
            ]
            for path in (["trainer.precision=32"], fast)
        }
    for name, values in scores.items():
        print(f"{name:32} mean {np.mean(values):.3f}: {' '.join(f'{value:.3f}' for value in values)}")
    plain, quick = scores.values()
    low, high = stats.ttest_rel(quick, plain).confidence_interval()
    print(f"Difference {np.mean(quick) - np.mean(plain):+.3f} [{low:+.3f}, {high:+.3f}]; the limit is 0.02")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--set", nargs="+", default=["trainer.precision=bf16-mixed"])
    options = parser.parse_args()
    compare_learning(options.set, [], options.seeds)
