# Tables 1 and 3: the Modified Census Transform against the classical one, on the same hold-outs.
base: hierarchical.yaml
census: {keep: 16, counts: [1, 2, 4, 8, 16]}
grid:
  census.transform: [modified, classical]
headline: modified
