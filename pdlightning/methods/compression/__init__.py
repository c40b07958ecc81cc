"""The compression baselines: an autoencoder or PCA, then a classical classifier."""

from pdlightning.methods.compression.method import fit

__all__ = ["fit"]
