"""Stored models: packaging, the registry, and what is done with them."""
