"""The compression baselines: a few latent values per image, then a classical classifier."""

from typing import Literal

from pydantic import Field

from pdlightning.config.section import Section


class CompressionConfig(Section):
    """Settings of `model.method: compression`."""

    encoder: Literal["autoencoder", "pca", "none"] = "autoencoder"
    classifier: Literal["linear-svm", "rbf-svm", "logistic", "random-forest", "xgboost"] = "rbf-svm"
    latent: int = Field(8, ge=1, le=64)
    geometry: Literal["center-crop", "crop-border", "resize"] = "center-crop"
    size: int = Field(32, ge=8, le=128)  # of the image whose pixels are encoded
    epochs: int = Field(100, ge=1)  # of the autoencoder
    inner_folds: int = Field(5, ge=2, le=20)
