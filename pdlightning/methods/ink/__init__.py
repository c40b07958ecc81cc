"""Drawings, read from their ink: measures of the line under a small linear model."""
