"""Comparisons, and the report: one self-contained page on a run, a study or a sweep."""
