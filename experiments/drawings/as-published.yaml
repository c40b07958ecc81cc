# The paper's procedure: Kaggle's own split, which has the same people on both sides, and the best
# epoch chosen on the test folder. `pooled` is what the paper calls hard voting.
# Without a GPU, add: model.frozen=true protocol.copies=2
base: paper.yaml
split: {as_published: true}
cells:
  spiral: {data.kind: spiral, protocol.base: spiral, model.backbone: vgg16}
  wave: {data.kind: wave, protocol.base: wave, model.backbone: vgg19}
fusions:
  pooled: {rule: pool}
headline: pooled
controls: {permutations: 1}
