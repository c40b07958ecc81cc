# The paper's system on people that it has never seen. The votes give one answer per person.
# Without a GPU, add: model.frozen=true protocol.copies=2 split.repeats=1
base: paper.yaml
split: {folds: 5, repeats: 3}
cells:
  spiral: {data.kind: spiral, protocol.base: spiral, model.backbone: vgg16}
  wave: {data.kind: wave, protocol.base: wave, model.backbone: vgg19}
fusions:
  pooled: {rule: pool}
  hard vote: {rule: hard}
  soft vote: {rule: soft}
headline: pooled
controls: {permutations: 1}
