"""Metrics, intervals, tests and figures, all computed from tables of predictions."""
