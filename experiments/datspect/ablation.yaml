# Which part of the protocol matters? Each cell takes one part out of the full protocol.
data: {task: pd-vs-nonpd, rendering: large}
protocol: {base: optimized-transfer}
tracking: {experiment: datspect}
cells:
  full: {}
  no centre crop: {protocol.geometry: crop-border}
  no flip: {protocol.flip: false}
  no rotation: {protocol.rotation: 0}
  no weight decay: {protocol.weight_decay: 0}
  no schedule: {protocol.schedule: constant}
  no pretraining: {protocol.pretrained: false}
grid:
  model.backbone: [resnet50, vgg16]
seeds: [0, 1, 2]
headline: full, resnet50
