# Tables 1 and 5 to 7: subsets of the 16 best slices, the non-empty slices, and all of them.
# Add split.as_published=true for the paper's own procedure, with its Wilcoxon tests.
base: hierarchical.yaml
cells:
  subsets: {census.keep: 16, census.counts: [1, 2, 4, 8, 16]}
  non-empty: {census.keep: non-empty, census.counts: [kept]}
  all: {census.keep: all, census.counts: [kept]}
headline: subsets
