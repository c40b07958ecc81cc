"""Synthetic scans and drawings, in the real file formats."""
