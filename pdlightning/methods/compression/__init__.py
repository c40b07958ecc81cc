"""The compression baselines: an autoencoder or PCA, then a classical classifier."""
