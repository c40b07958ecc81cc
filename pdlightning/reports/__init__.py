"""The report: one self-contained page on a run, a study or a sweep, and its tables in three formats."""

from pdlightning.reports.page import check_page, report, store_report, tables_folder

__all__ = ["check_page", "report", "store_report", "tables_folder"]
