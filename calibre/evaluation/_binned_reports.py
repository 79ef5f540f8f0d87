"""Where released pickles look for these classes."""

from .._results.binned_reports import BinnedReport, MulticlassReport

__all__ = ["BinnedReport", "MulticlassReport"]
