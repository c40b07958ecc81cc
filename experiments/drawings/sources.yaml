# Our method beside the baseline, on unseen people and at an unseen source. It needs no GPU.
# FOLDER holds a folder for each source, such as drawings/ and tablet/. Every row's model is trained on all.
#   pdlightning study experiments/drawings/sources.yaml data.root=FOLDER
model: {method: ink}
split: {folds: 5}
tracking: {experiment: drawings}
cells:
  ink: {split.repeats: 3}
  resnet18 baseline: {split.repeats: 3, ink.candidates: [baseline]}
  ink (source left out): {split.by: source}  # in folds by subject where there is only one
  resnet18 baseline (source left out): {split.by: source, ink.candidates: [baseline]}
headline: ink
controls: {permutations: 3}
