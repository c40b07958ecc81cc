# Tunes the optimiser and the augmentation on validation subjects. Only the winner is tested.
data: {task: pd-vs-nonpd, rendering: large}
model: {backbone: resnet50}
protocol: {base: optimized-transfer, epochs: 50, select_by: loss}
tracking: {experiment: datspect}
space:
  protocol.lr: {low: 1e-5, high: 3e-3, log: true}
  protocol.weight_decay: {low: 1e-7, high: 1e-3, log: true}
  protocol.rotation: {low: 0, high: 20}
  protocol.flip: [true, false]
objective: val/loss
trials: 40
