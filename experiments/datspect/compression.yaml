# Table 6: eight latent values an image, then a classical classifier, in nested folds by subject.
# Add grid.compression.encoder=[autoencoder,pca,none] to see what the compression itself does.
data: {rendering: large}
split: {folds: 5}
model: {method: compression}
tracking: {experiment: datspect}
grid:
  data.task: [pd-vs-control, pd-vs-swedd]
  compression.classifier: [linear-svm, rbf-svm, logistic, random-forest, xgboost]
controls: {permutations: 5, of: "pd-vs-control, rbf-svm"}
