# Tables 7 to 15: three tasks on the Large set, the mean of three slices a scan.
# As published: the checkpoint is chosen on the test set, so the scores are optimistic.
data: {rendering: large}
split: {as_published: true}
tracking: {experiment: datspect}
grid:
  data.task: [pd-vs-nonpd, pd-vs-swedd, pd-vs-control]
  protocol.base: [baseline, optimized, optimized-transfer]
  model.backbone: [resnet50, vgg16, inception_v3, xception]
