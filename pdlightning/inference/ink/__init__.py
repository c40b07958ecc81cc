"""Spirals and waves, read from their ink."""
