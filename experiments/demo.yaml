# The study that `pdlightning demo` runs: the quickstart's network under two of the paper's protocols.
model:
  backbone: resnet10t
  size: 64
protocol:
  epochs: 30
  restart_epochs: 30
outputs:
  umap: false
grid:
  protocol.base: [baseline, optimized]
