"""How often the 95% intervals cover the truth, in seeded simulations. Run it from the repository's root:

python -m benchmarks.interval_coverage
"""

import numpy as np
import pandas as pd
from scipy.stats import norm

from pdlightning.evaluation.summary import summarize
from tests.predictions import CLASSES, binormal, table_of

TRIALS = 1000
DESIGNS = [(43, 86, 1, 0.9), (12, 15, 1, 0.8), (30, 60, 3, 0.9), (12, 15, 3, 0.8), (15, 225, 1, 0.97)]

print("controls, patients, mean samples a subject, true AUROC: coverage")
for controls, patients, visits, auroc in DESIGNS:
    random, distance = np.random.default_rng(0), norm.ppf(auroc) * 2**0.5
    truth, covered = {"accuracy": norm.cdf(distance / 2), "auroc": auroc}, []
    for _ in range(TRIALS):
        table = table_of(*binormal(random, controls, patients, distance, visits, correlation=0.7))
        found = summarize(table, CLASSES).intervals
        covered.append(
            {name: found[name][0] <= truth[name] <= found[name][1] for name in truth if found[name]}
        )
    shares = pd.DataFrame(covered, dtype=float).mean().round(3).to_dict()
    print(f"{controls}, {patients}, {visits}, {auroc}: {shares}", flush=True)
