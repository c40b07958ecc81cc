"""Metrics, intervals, paired tests, calibration and figures. All of it reads only predictions."""
