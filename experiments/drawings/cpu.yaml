# Our method on people that it has never seen, beside the baseline and a control. It needs no GPU.
#   pdlightning study experiments/drawings/cpu.yaml data.root=FOLDER
model: {method: ink}
split: {folds: 5, repeats: 3}
tracking: {experiment: drawings}
cells:
  ink: {}
  resnet18 baseline: {ink.candidates: [baseline]}
headline: ink
controls: {permutations: 3}
