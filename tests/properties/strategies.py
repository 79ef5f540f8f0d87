"""Small rows that are rich in ties, and the settings under which every property runs."""

from typing import NamedTuple

import numpy as np
import pytest

hypothesis = pytest.importorskip("hypothesis")
st = hypothesis.strategies

SETTINGS = hypothesis.settings(
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    # Looking for further faults, and explaining each, can take minutes.
    report_multiple_bugs=False,
    phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    # The fixtures only choose a backend, so the examples of one test can share them.
    suppress_health_check=list(hypothesis.HealthCheck),
)
TENTHS = st.integers(0, 10).map(lambda tenths: tenths / 10)
FORECASTS = TENTHS | st.floats(0, 1)
INNER_FORECASTS = st.integers(1, 999).map(lambda thousandths: thousandths / 1000)
LABELS = st.integers(0, 1)
SOFT_TARGETS = LABELS | TENTHS


def for_all(*strategies):
    """Run a test on the same examples every time."""
    return lambda test: SETTINGS(hypothesis.given(*strategies)(test))


class Rows(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    counts: np.ndarray
    segments: np.ndarray

    def take(self, positions):
        return Rows(*(column[positions] for column in self))

    def repeated(self):
        """Return each row as often as its count says, with a count of 1."""
        rows = self.take(np.arange(len(self.y)).repeat(self.counts))
        return rows._replace(counts=np.ones_like(rows.counts))


def rows(scores=FORECASTS, targets=LABELS, least=1):
    """Draw scores and targets, with counts that may be 0 but for the first ``least``."""

    def by_column(drawn):
        found = Rows(*map(np.array, zip(*drawn, strict=True)))
        found.counts[:least] += 1
        return found

    row = st.tuples(scores, targets, st.integers(0, 4), st.sampled_from("abc"))
    return st.lists(row, min_size=least, max_size=30).map(by_column)


def class_rows(n_classes=3):
    """Draw logits and class numbers."""
    logit = st.integers(-40, 40).map(lambda tenths: tenths / 10)
    return rows(st.tuples(*[logit] * n_classes), st.integers(0, n_classes - 1))


@st.composite
def shuffled(draw, strategy):
    """Draw rows, and the same rows in another order."""
    found = draw(strategy)
    return found, found.take(draw(st.permutations(range(len(found.y)))))
