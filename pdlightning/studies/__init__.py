"""Many runs: grids, sweeps, comparisons, ensembles and reports."""
