# Tables 7 to 15: three tasks on the Large set, the mean of three slices a scan.
# Split by subject, with the checkpoint chosen on validation subjects.
data: {rendering: large}
tracking: {experiment: datspect}
grid:
  data.task: [pd-vs-nonpd, pd-vs-swedd, pd-vs-control]
  protocol.base: [baseline, optimized, optimized-transfer]
  model.backbone: [resnet50, vgg16, inception_v3, xception]
seeds: [0, 1, 2]
controls: {permutations: 5, of: "pd-vs-nonpd, resnet50, optimized"}
