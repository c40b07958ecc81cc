"""Drawings, read from their ink: clinical measures and frozen networks under small linear models."""

from pdlightning.methods.ink.fitting import fit

__all__ = ["fit"]
