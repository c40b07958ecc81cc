# The paper's comparison: its head with and without the added convolutions and the attention.
# The backbone is frozen, so all the heads share one pass through it.
base: paper.yaml
model: {frozen: true}
protocol: {copies: 2}
split: {folds: 5}
outputs: {figures: false}
cells:
  spiral: {data.kind: spiral, protocol.base: spiral, model.backbone: vgg16}
  wave: {data.kind: wave, protocol.base: wave, model.backbone: vgg19}
grid:
  model.convolutions: [true, false]
  model.attention: [true, false]
fusions:
  pooled: {rule: pool}
headline: pooled, convolutions=true, attention=true
