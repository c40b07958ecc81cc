# Control, prodromal or PD from resting-state fMRI, over 30 hold-outs of 20% of the subjects.
# Slices and the best of 625 classifier pairs are chosen inside each training side.
# Add split.as_published=true for the paper's own procedure, with its leaks.
split: {repeats: 30, test: 0.2}
model: {method: census}
tracking: {experiment: fmri}
