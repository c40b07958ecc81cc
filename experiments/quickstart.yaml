# A small network on any labelled folder, in about a minute on two cores:
#   pdlightning train experiments/quickstart.yaml data.root=FOLDER
model:
  backbone: resnet10t
  size: 64
protocol:
  base: optimized
  geometry: crop-border  # the paper's centre crop would cut off a drawing's edge
  epochs: 30
  restart_epochs: 30
  # Where most subjects have PD, the paper's loss and choice of epoch favour answering PD for everyone.
  class_weights: true
  select_by: balanced_accuracy
outputs:
  umap: false
