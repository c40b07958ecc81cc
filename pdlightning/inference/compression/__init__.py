"""The compression baselines."""
