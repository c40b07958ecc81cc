"""fMRI staging: census features, mRMR slices, and one or two of the paper's classifiers."""

from pdlightning.methods.census.method import fit

__all__ = ["fit"]
