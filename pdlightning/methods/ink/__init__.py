"""Drawings, read from their ink: clinical measures and frozen networks under small linear models."""
