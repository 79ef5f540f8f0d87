"""Where released pickles look for this class."""

from .._results.multilabel_report import MultiLabelReport

__all__ = ["MultiLabelReport"]
