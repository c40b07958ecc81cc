"""Studies and sweeps: many runs under one parent run."""
