"""Census features of fMRI slices, and the classifiers that work on them."""
