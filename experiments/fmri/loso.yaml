# Table 4: leave one subject out. As in the paper, one classifier tells all three classes apart.
base: hierarchical.yaml
split: {folds: loso, repeats: 1}
census: {schemes: [multiclass]}
cells:
  subsets: {census.keep: 16, census.counts: [1, 2, 4, 8, 16]}
  non-empty: {census.keep: non-empty, census.counts: [kept]}
  all: {census.keep: all, census.counts: [kept]}
headline: subsets
