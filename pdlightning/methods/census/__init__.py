"""fMRI staging: census features, mRMR slices, and one or two of the paper's classifiers."""
