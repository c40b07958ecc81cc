# The paper's network for spirals, fine-tuned. The studies beside this file build on it.
#   pdlightning train experiments/drawings/paper.yaml data.root=FOLDER
data: {kind: spiral}
model: {backbone: vgg16, head: drawings}
protocol: {base: spiral}
tracking: {experiment: drawings}
