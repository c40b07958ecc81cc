# Tables 4 and 5: PD against non-PD on the Small set, one slice a scan.
# Split by subject, with the checkpoint chosen on validation subjects.
data: {task: pd-vs-nonpd, rendering: small}
tracking: {experiment: datspect}
grid:
  protocol.base: [baseline, optimized]
  model.backbone: [resnet50, vgg16, inception_v3, xception]
seeds: [0, 1, 2]
fusions:
  fuzzy fusion: {rule: fuzzy, over: model.backbone}
controls: {permutations: 5, of: "resnet50, optimized"}
