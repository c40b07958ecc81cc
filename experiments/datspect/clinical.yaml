# Hospitals' own reconstructions, tested on sites that no model has seen. It needs no GPU.
#   pdlightning study experiments/datspect/clinical.yaml data.root=FOLDER
split: {by: site, folds: 5}  # in folds by subject where there are fewer than three sites
tracking: {experiment: clinical}
outputs: {umap: false}
cells:
  putamen ratio: {model.method: sbr, sbr.measures: putamen}
  measures: {model.method: sbr}
  network:
    model.backbone: test_resnet  # timm's narrowest ResNet
    model.size: 64
    protocol.base: clinical
fusions:
  fusion: {rule: soft, members: [measures, network]}
headline: fusion
controls: {permutations: 1}
