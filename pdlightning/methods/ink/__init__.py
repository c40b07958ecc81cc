"""Drawings, read from their ink: clinical measures and frozen networks under small linear models."""

from pdlightning.methods.ink.method import fit

__all__ = ["fit"]
