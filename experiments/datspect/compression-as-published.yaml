# Table 6, in nested folds over images, so that one person's scans may stand on both sides.
data: {rendering: large}
split: {folds: 5, as_published: true}
model: {method: compression}
tracking: {experiment: datspect}
grid:
  data.task: [pd-vs-control, pd-vs-swedd]
  compression.classifier: [linear-svm, rbf-svm, logistic, random-forest, xgboost]
