"""The report: one self-contained page on a run, a study or a sweep, and its tables in three formats."""

from pdlightning.reports.page import check_page, tables_folder, write_report

__all__ = ["check_page", "tables_folder", "write_report"]
