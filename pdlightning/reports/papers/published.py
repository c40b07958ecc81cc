"""The papers' figures, and how to tell that a run used a paper's dataset."""

import math
from collections.abc import Sequence

import pandas as pd

from pdlightning.caveats import PHANTOM, SHUFFLED
from pdlightning.reports.rows import ResultRow

Figures = dict[str, float]

_COLUMNS = ("accuracy", "auroc", "recall_weighted", "precision_weighted", "f1_weighted", "ece")
_PERFECT = (1, 1, 1, 1, 1)
_BACKBONES = {
    "resnet50": "ResNet50",
    "vgg16": "VGG16",
    "inception_v3": "Inception-V3",
    "legacy_xception": "Xception",
}

# "Revisiting CNN-Based Parkinson's Disease Classification from DaT-SPECT Images: The Role of Training
# Protocols". By dataset, task and protocol: the table's number, and a row for each of _BACKBONES.
# fmt: off
_NETWORKS: dict[tuple[str, str, str], tuple[int, list[tuple[float, ...]]]] = {
    ("small", "pd-vs-nonpd", "baseline"): (4, [
        (.9767, .9932, .9767, .9783, .9769, .0288), (.9767, .9943, .9767, .9783, .9769, .0225),
        (.9922, .9941, .9922, .9924, .9923, .0179), (.9922, .9995, .9922, .9924, .9923, .0171)]),
    ("small", "pd-vs-nonpd", "optimized"): (5, [
        (*_PERFECT, .0142), (.9922, .9932, .9922, .9924, .9923, .0218),
        (.9922, .9951, .9922, .9924, .9923, .0164), (.9922, .9976, .9922, .9924, .9923, .0176)]),
    ("large", "pd-vs-nonpd", "optimized-transfer"): (7, [
        (.973, .989, .973, .974, .972, .031), (.966, .990, .966, .966, .966, .047),
        (.976, .990, .976, .977, .976, .027), (.980, .991, .980, .980, .980, .027)]),
    ("large", "pd-vs-nonpd", "optimized"): (8, [
        (.976, .993, .976, .977, .976, .029), (.878, .859, .878, .880, .879, .130),
        (.976, .994, .976, .977, .976, .032), (.973, .993, .973, .973, .973, .029)]),
    ("large", "pd-vs-nonpd", "baseline"): (9, [
        (.946, .987, .946, .947, .946, .046), (.760, .797, .760, .578, .657, .004),
        (.976, .992, .976, .976, .976, .032), (.983, .997, .983, .983, .983, .022)]),
    ("large", "pd-vs-swedd", "optimized"): (10, [
        (.975, .949, .975, .976, .972, .039), (.979, .981, .979, .980, .977, .026),
        (.975, .969, .975, .976, .972, .028), (.971, .943, .971, .969, .968, .029)]),
    ("large", "pd-vs-swedd", "baseline"): (11, [
        (.971, .962, .971, .969, .968, .035), (.938, .810, .938, .879, .907, .015),
        (.971, .929, .971, .969, .968, .030), (.971, .941, .971, .972, .971, .034)]),
    ("large", "pd-vs-swedd", "optimized-transfer"): (12, [
        (.971, .859, .971, .969, .968, .035), (.971, .951, .971, .969, .968, .031),
        (.971, .895, .971, .969, .968, .028), (.967, .959, .967, .964, .964, .038)]),
    ("large", "pd-vs-control", "optimized-transfer"): (13, [
        (*_PERFECT, .003), (*_PERFECT, .004), (*_PERFECT, .000), (*_PERFECT, .006)]),
    ("large", "pd-vs-control", "optimized"): (14, [
        (*_PERFECT, .012), (*_PERFECT, .003), (*_PERFECT, .002), (*_PERFECT, .017)]),
    ("large", "pd-vs-control", "baseline"): (15, [
        (.996, .999, .996, .996, .996, .016), (.801, .990, .801, .641, .712, .014),
        (*_PERFECT, .000), (*_PERFECT, .002)]),
}
_FUZZY = (.9845, math.nan, .9884, .9884, .9884, math.nan)

# Its Table 6, on the Large set.
_COMPRESSION_COLUMNS = ("accuracy", "precision", "recall", "f1", "specificity", "auroc")
_COMPRESSION = {
    ("pd-vs-control", "linear-svm"): (.9224, .9781, .9284, .9524, .8909, .9097),
    ("pd-vs-control", "rbf-svm"): (.9488, .9733, .9654, .9693, .8676, .9165),
    ("pd-vs-control", "logistic"): (.9066, .9785, .9090, .9422, .8979, .9035),
    ("pd-vs-control", "random-forest"): (.9594, .9603, .9926, .9761, .7815, .8871),
    ("pd-vs-control", "xgboost"): (.9533, .9720, .9726, .9720, .8530, .9128),
    ("pd-vs-swedd", "linear-svm"): (.8304, .9584, .8431, .8969, .7047, .7919),
    ("pd-vs-swedd", "rbf-svm"): (.9188, .9748, .9314, .9525, .8230, .8772),
    ("pd-vs-swedd", "logistic"): (.7944, .9595, .7990, .8719, .7600, .7795),
    ("pd-vs-swedd", "random-forest"): (.9428, .9458, .9915, .9681, .5903, .7909),
    ("pd-vs-swedd", "xgboost"): (.9327, .9574, .9663, .9617, .6962, .8313),
}
# fmt: on

# The drawings paper's accuracies, by the kinds of drawing that were used.
_DRAWINGS = {"spiral": 0.900, "wave": 0.9667, "spiral and wave": 0.933}
_DRAWINGS_PER_KIND = range(85, 103)  # 102, less copies, less the code that pools several people

# The samples of the negative class, and those of PD.
_DATASETS = {
    (213, 432): ("small", "pd-vs-nonpd"),
    (375, 1153): ("large", "pd-vs-nonpd"),
    (296, 1153): ("large", "pd-vs-control"),
    (79, 1153): ("large", "pd-vs-swedd"),
}
_COUNT_TOLERANCE = 0.03  # copies of an image collapse to one sample


def published_metrics(rows: Sequence[ResultRow]) -> tuple[str, ...]:
    """Returns the metrics that the DaT-SPECT paper tabulates for such rows."""
    return _COMPRESSION_COLUMNS if all(row.param("compression.encoder") for row in rows) else _COLUMNS


def published_for(row: ResultRow) -> tuple[str, Figures] | None:
    """Returns the label and the figures of the paper's row with the same data and settings, if any."""
    split = row.first.split
    if split is None or PHANTOM in row.caveats or SHUFFLED in row.caveats:
        return None
    samples = split.drop_duplicates("sample")
    if row.first.record.tags.get("layout") == "drawings":
        return _for_drawings(samples)
    counts = [(samples["label"] == name).sum() for name in row.classes]
    for expected, (dataset, task) in _DATASETS.items():
        if len(counts) == 2 and all(
            abs(a - b) <= _COUNT_TOLERANCE * b for a, b in zip(counts, expected, strict=True)
        ):
            return _for_scans(row, dataset, task)
    return None


def _for_scans(row: ResultRow, dataset: str, task: str) -> tuple[str, Figures] | None:
    protocol, backbone = row.param("protocol.base"), row.param("model.backbone").partition(".")[0]
    if row.first.type == "fusion":
        if dataset == "small" and row.param("fusion.rule") == "fuzzy":
            return "Paper: fuzzy fusion (Tables 4, 5)", dict(zip(_COLUMNS, _FUZZY, strict=True))
    elif dataset == "large" and (values := _COMPRESSION.get((task, row.param("compression.classifier")))):
        label = f"Paper: {row.param('compression.classifier')} on contours (Table 6)"
        return label, dict(zip(_COMPRESSION_COLUMNS, values, strict=True))
    elif (dataset, task, protocol) in _NETWORKS and backbone in _BACKBONES:
        number, rows = _NETWORKS[dataset, task, protocol]
        figures = dict(zip(_COLUMNS, map(float, rows[list(_BACKBONES).index(backbone)]), strict=True))
        return f"Paper: {_BACKBONES[backbone]}, {protocol} (Table {number})", figures
    return None


def _for_drawings(samples: pd.DataFrame) -> tuple[str, Figures] | None:
    counts = samples["kind"].value_counts().sort_index()
    kinds = " and ".join(counts.index)
    if kinds in _DRAWINGS and all(count in _DRAWINGS_PER_KIND for count in counts):
        return f"Paper: {kinds}", {"accuracy": _DRAWINGS[kinds]}
    return None
