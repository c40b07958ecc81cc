"""The compression baselines: an autoencoder or PCA, then a classical classifier."""

from pdlightning.methods.compression.fitting import fit

__all__ = ["fit"]
