"""Binding ratios and other striatal measures under a logistic model."""
