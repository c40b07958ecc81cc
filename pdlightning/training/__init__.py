"""One run from start to end: fit, folds, checkpoints, resume."""
