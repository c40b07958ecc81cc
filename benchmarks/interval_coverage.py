"""The intervals' coverage and the paired test's level, in seeded simulations. From the repository's root:

python -m benchmarks.interval_coverage
"""

from dataclasses import asdict
from itertools import product

import numpy as np
from scipy.special import ndtr, ndtri

from pdlightning.evaluation.bootstrap import bootstrap_intervals, estimates
from pdlightning.evaluation.intervals import effective_size, wilson
from pdlightning.evaluation.predictions import is_correct
from tests.predictions import binormal, table_of
from tests.simulation import WITHIN_SUBJECT, Design, auroc_coverage, paired_results

AUROC_DESIGNS = [
    Design((200, 200), 0.8),
    Design((30, 30), 0.5),
    Design((43, 86), 0.9),
    Design((12, 15), 0.8),
    Design((2, 20), 0.8),
    Design((15, 225), 0.97),
    Design((15, 225), 0.995),
    Design((15, 225), 0.97, spread=3),
    Design((15, 225), 0.85, spread=4),
    Design((15, 225), 0.82, outliers=True),
    Design((15, 60), 0.9, ties=True),
    Design((30, 60), 0.9, samples=5),
    Design((12, 15), 0.8, samples=5, repeats=3),
    Design((8, 10, 30), 0.9),
]
GRID = [
    Design(sizes, auroc, spread)
    for sizes, auroc, spread in product([(3, 3), (5, 50), (12, 15), (43, 86)], [0.5, 0.8, 0.99], [1 / 3, 3])
]
# With the correlation of the two models' noise.
PAIRED_DESIGNS = [
    (Design((200, 200), 0.8), 0.5),
    (Design((43, 86), 0.9), 0.5),
    (Design((43, 86), 0.9), 0.98),
    (Design((15, 225), 0.97), 0.8),
    (Design((15, 60), 0.9, ties=True), 0.8),
    (Design((12, 15), 0.8, samples=5), 0.5),
    (Design((8, 10, 30), 0.8), 0.5),
]
ONE_SAMPLE = [Design((43, 86), 0.9), Design((12, 15), 0.8), Design((15, 225), 0.97)]
RESAMPLED = ("f1", "kappa", "ece", "brier", "loss")


def named(design: Design) -> str:
    plain = asdict(Design((), 0))
    return ", ".join(f"{key} {value}" for key, value in asdict(design).items() if value != plain[key])


def accuracy_coverage(design: Design, trials: int) -> float:
    random, distance, covered = np.random.default_rng(0), ndtri(design.auroc) * 2**0.5, 0
    for _ in range(trials):
        table = table_of(
            *binormal(random, *design.sizes, distance, (design.samples + 1) // 2, WITHIN_SUBJECT)
        )
        low, high = wilson(is_correct(table).mean(), effective_size(table, is_correct(table)))
        covered += low <= ndtr(distance / 2) <= high
    return covered / trials


def bootstrap_coverage(design: Design, trials: int) -> dict[str, float]:
    random = np.random.default_rng(0)
    truth = estimates(*Design(tuple(2000 * size for size in design.sizes), design.auroc).draw(random))
    found = [bootstrap_intervals(*design.draw(random), draws=500) for _ in range(trials)]
    return {
        name: sum(each[name][0] <= truth[name] <= each[name][1] for each in found) / trials
        for name in RESAMPLED
    }


print("AUROC, 4,000 test sets each: coverage and mean width")
for design in AUROC_DESIGNS:
    print("  {}: {:.1%}, {:.3f}".format(named(design), *auroc_coverage(design, 4000)), flush=True)
least = min(auroc_coverage(design, 2000)[0] for design in GRID)
print(f"  the least of {len(GRID)} more designs, 2,000 each: {least:.1%}")

print("Accuracy, 1,000 test sets each: coverage")
for design in [*ONE_SAMPLE, Design((30, 60), 0.9, samples=5), Design((12, 15), 0.8, samples=5)]:
    print(f"  {named(design)}: {accuracy_coverage(design, 1000):.1%}", flush=True)

print("Bootstrap, 300 test sets each: coverage")
for design in ONE_SAMPLE:
    shares = ", ".join(f"{name} {share:.1%}" for name, share in bootstrap_coverage(design, 300).items())
    print(f"  {named(design)}: {shares}", flush=True)

print("Equal models, 2,000 test sets each: how often p is at most 0.05, and the interval's mean width")
for design, agreement in PAIRED_DESIGNS:
    results = paired_results(design, agreement, 2000).items()
    rates = [
        f"{name} {np.mean(p <= 0.05):.1%}, {np.mean(high - low):.3f}" for name, (p, low, high) in results
    ]
    print(f"  {named(design)}, agreement {agreement}: {'; '.join(rates)}", flush=True)

print("AUROCs of 0.85 and 0.90, agreement 0.8, 1,000 test sets each: power, and coverage of the gain")
for sizes in [(43, 86), (15, 225), (200, 200)]:
    p, low, high = paired_results(Design(sizes, 0.85), 0.8, 1000, 0.05, ["auroc"])["auroc"]
    print(f"  {sizes}: {np.mean(p <= 0.05):.1%}, {np.mean((low <= 0.05) & (high >= 0.05)):.1%}", flush=True)
