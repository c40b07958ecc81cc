# Tables 4 and 5: PD against non-PD on the Small set, one slice a scan.
# As published: the checkpoint is chosen on the test set, so the scores are optimistic.
data: {task: pd-vs-nonpd, rendering: small}
split: {as_published: true}
tracking: {experiment: datspect}
grid:
  protocol.base: [baseline, optimized]
  model.backbone: [resnet50, vgg16, inception_v3, xception]
fusions:
  fuzzy fusion: {rule: fuzzy, over: model.backbone}
