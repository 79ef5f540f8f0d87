"""The payoffs of decision policies, under costs and budgets."""

import reprlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from .._inputs.checks import check_rows
from .._inputs.columns import check_indexes, check_length, check_scores, named_columns
from .._inputs.forecasts import check_outcomes
from .._inputs.kind import check_probability_range
from .._inputs.labels import group_labels, number_labels
from .._inputs.options import check_integer, check_level, check_option, check_resamples, fixed_seed
from .._inputs.rows import Rows
from .._inputs.weights import check_weights_are_clear, undeclared
from .._sources.memory import opened
from .._statistics.results import FrameParts, Line, Result
from .._types import Array, ArrayLike, Labels, Seed
from .._utils.tables import change_with_interval, label_text, significant
from ..backends._api import EPS, Floats, on_host, significand_bits
from ..validation._decision import rounded_thresholds
from ._payoffs import Codes, DecisionPolicy, DecisionTask, Payoffs, ranking_tiers


@dataclass(frozen=True, repr=False)
class DecisionReport(Result):
    """The result of :func:`decision_report`. Each mapping is keyed by the policies' names.

    ``to_frame()`` has ``value``, ``action_rate``, ``difference`` and any ``lower`` and ``upper``.

    Parameters
    ----------
    task : DecisionTask
        The benefit, the cost and any capacity.
    policies : dict
        The policies that were compared.
    n_observations : int
        Rows, or the sum of weights that are counts.
    values, action_rates : dict
        The mean payoff over all cases, and the share acted on.
    reference : str
        The policy that the others are compared with.
    differences, intervals : dict
        Each payoff minus the reference's, and the paired percentile interval of that.
    interval_level : float or None
        ``None`` without resamples, when ``intervals`` is empty.
    n_resamples, random_state : int
        The bootstrap's number of resamples, and its seed.

    Examples
    --------
    >>> everyone = {"all": DecisionPolicy(rule="all")}
    >>> task = DecisionTask(benefit=4, cost=1)
    >>> decision_report([0, 1] * 50, {}, task=task, policies=everyone, reference="all").values
    {'all': 1.0}
    """

    task: DecisionTask
    policies: Mapping[str, DecisionPolicy]
    n_observations: int
    values: Mapping[str, float]
    action_rates: Mapping[str, float]
    reference: str
    differences: Mapping[str, float]
    intervals: Mapping[str, tuple[float, float]]
    interval_level: float | None
    n_resamples: int
    random_state: int

    def _frame_parts(self) -> FrameParts:
        columns: dict[str, Any] = {"value": self.values, "action_rate": self.action_rates}
        columns["difference"] = self.differences
        if self.intervals:
            columns["lower"], columns["upper"] = zip(*self.intervals.values(), strict=True)
        return ["policy"], list(self.policies), columns

    def _title(self) -> str:
        return f"Mean payoff over {self.n_observations:,} observations"

    def _lines(self) -> list[Line]:
        lines: list[Line] = [["", "payoff", "share acted on", f"from {label_text(self.reference)}"]]
        for name in self.policies:
            change = significant(self.differences[name], "+")
            if name in self.intervals:
                change = change_with_interval(self.differences[name], *self.intervals[name])
            figures = map(significant, (self.values[name], self.action_rates[name]))
            lines.append([label_text(name), *figures, "" if name == self.reference else change])
        return lines

    def _closing_paragraphs(self) -> list[str]:
        if self.interval_level is None:
            return []
        return [f"Each {100 * self.interval_level:g}% interval is for its own difference alone."]


def _check_policies(task: Any, policies: Any, columns: Mapping[str, Any]) -> None:
    if not isinstance(task, DecisionTask):
        raise ValueError(f"task must be a DecisionTask, found {type(task).__name__}.")
    if not isinstance(policies, Mapping) or not policies:
        raise ValueError(f"policies must be a non-empty dict by name, found {policies!r}.")
    for name, policy in policies.items():
        if not isinstance(name, str) or not isinstance(policy, DecisionPolicy):
            raise ValueError(
                f"policies must map text to DecisionPolicy, found {name!r}: {policy!r}."
            )
        if (policy.rule == "rank") != task._has_budget:
            raise ValueError(
                "A task with a capacity or a fraction needs rule='rank', and no other task takes "
                f"it; found rule={policy.rule!r} in {name!r}."
            )
        for column in filter(None, (policy.prediction, policy.tie_breaker)):
            if column not in columns:
                raise ValueError(
                    f"predictions must have the column {column!r} of policy {name!r}, found "
                    f"{reprlib.repr(list(columns))}."
                )


def _payoffs(
    given: Rows, columns: dict[str, Any], task: DecisionTask, policies: Any, seed: int
) -> Payoffs:
    """Check the columns that the policies use, and apply the policies to the rows with weight."""
    be = given.backend
    rows = given.weighted_only()
    weighted = be.xp.nonzero(given.w)[0] if given.has_weightless else None
    kept = slice(None) if weighted is None else be.to_host(weighted)

    def amounts(name: str) -> Floats:
        values = on_host(name, getattr(task, name)).astype(np.float64)
        if values.ndim:
            check_length(name, values.size, "y_true", len(given))
        return values[kept] if values.ndim else values[None]

    benefit, cost = amounts("benefit"), amounts("cost")

    def column(name: str, is_probability: bool = False) -> Array:
        title = f"predictions[{name!r}]"
        scores, extent, _ = check_scores(given.source, title, columns[name])
        check_length(title, scores.shape[0], "y_true", len(given))
        if is_probability:
            check_probability_range(title, extent, " Only rule='rank' takes other scores.")
        return be.widen(scores if weighted is None else be.take(scores, weighted))

    def tiers(policy: Any) -> Codes:
        if policy.rule == "rank":
            names = filter(None, (policy.prediction, policy.tie_breaker))
            return ranking_tiers(task, rows, [column(name) for name in names])
        if policy.rule == "threshold":
            # 0.1 must reach 0.07 / 0.7. The cap of 2 stops an overflow.
            if task._columns:  # so allow for a rounding
                with np.errstate(all="ignore"):
                    break_even = np.minimum(np.nan_to_num(cost / benefit) * (1 - 2 * EPS), 2)
            else:  # or divide exactly, as decimals
                exact = Fraction(str(task.cost)) / Fraction(str(task.benefit))
                break_even = np.array([float(min(exact, Fraction(2)))])
            bits = significand_bits(columns[policy.prediction])
            threshold = be.from_host(rounded_thresholds(break_even, bits))
            is_passed_over = column(policy.prediction, is_probability=True) < threshold
        else:
            is_passed_over = be.full(len(rows), float(policy.rule == "none"))
        return Codes(be.xp.astype(is_passed_over, be.xp.int64), 2)

    gains = be.from_host(benefit) * be.widen(rows.y) - be.from_host(cost) if task._columns else None
    return Payoffs(task, rows, gains, [tiers(policy) for policy in policies.values()], seed)


def decision_report(
    y_true: ArrayLike,
    predictions: Mapping[str, ArrayLike],
    *,
    task: DecisionTask,
    policies: Mapping[str, DecisionPolicy],
    reference: str,
    n_resamples: int = 2000,
    interval_level: float = 0.95,
    random_state: Seed = 0,
    sample_weight: ArrayLike | None = None,
    groups: Labels | None = None,
) -> DecisionReport:
    """Compare the payoffs of fixed policies on the same cases, with paired intervals.

    Each resample fills any capacity afresh. The intervals take the models and the policies as
    fixed, and leave out the randomness of breaking ties.

    Parameters
    ----------
    y_true : array-like of shape (n,)
        0/1 outcomes of all the cases, acted on or not.
    predictions : dict or frame
        Columns by name, on any device: probabilities for a threshold, or any scores to rank by.
    task : DecisionTask
        The benefit, the cost and any capacity.
    policies : dict of DecisionPolicy
        The policies to compare, by name.
    reference : str
        The name of the policy that the others are compared with.
    n_resamples : int, default=2000
        0 gives no intervals.
    interval_level : float, default=0.95
        The confidence level of each interval.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the resamples.
    sample_weight : array-like of shape (n,), optional
        Frequency or sampling weights.
    groups : array-like of shape (n,), optional
        Labels of related rows, which are resampled together.

    Returns
    -------
    DecisionReport
        Each policy's payoff, and its difference from the reference's.

    Raises
    ------
    ValueError
        If a policy does not suit the task, or the input breaks a rule.

    See Also
    --------
    select_decision_policy : Picks a policy, for a fair test on other cases.

    Examples
    --------
    >>> rules = {"model": DecisionPolicy(prediction="p"), "all": DecisionPolicy(rule="all")}
    >>> options = {"task": DecisionTask(benefit=4, cost=1), "policies": rules, "reference": "all"}
    >>> y, p = ([1] * 2 + [0] * 6) * 50, ([0.8] + [0.1] * 7) * 50
    >>> decision_report(y, {"p": p}, **options).differences
    {'model': 0.375, 'all': 0.0}
    """
    columns = named_columns("predictions", predictions)
    _check_policies(task, policies, columns)
    check_option("reference", reference, policies)
    if check_integer("n_resamples", n_resamples, 0):
        check_resamples(n_resamples)
    level = check_level(interval_level, "interval_level")
    seed = fixed_seed(random_state)
    used = [policy.prediction for policy in policies.values() if policy.prediction]
    others = {"y_true": y_true, "sample_weight": undeclared(sample_weight), "groups": groups}
    others |= task._columns
    check_indexes(others | {f"predictions[{name!r}]": value for name, value in columns.items()})
    scores = columns[used[0]] if used else y_true
    with opened(scores) as source:
        # Any column would do as the scores, but a model's can show the kind of the weights.
        title = f"predictions[{used[0]!r}]" if used else "The column y_true"
        rows = check_rows(source, scores, y_true, sample_weight, groups, names=(title, "y_true"))
        check_outcomes(rows, soft=False)
        payoffs = _payoffs(rows, columns, task, policies, seed)
        if n_resamples and groups is None:
            check_weights_are_clear(rows)
        n_observations = rows.observations()

    def by_name(values: list[Any]) -> dict[str, Any]:
        return dict(zip(policies, values, strict=True))

    base = list(policies).index(reference)
    intervals = {}
    if n_resamples:
        payoffs.warn_if_few_differ(list(policies), base)
        intervals = by_name(payoffs.intervals(base, n_resamples, level))
    return DecisionReport(
        task=task,
        policies=dict(policies),
        n_observations=n_observations,
        values=by_name(payoffs.values.tolist()),
        action_rates=by_name(payoffs.action_rates.tolist()),
        reference=reference,
        differences=by_name((payoffs.values - payoffs.values[base]).tolist()),
        intervals=intervals,
        interval_level=level if n_resamples else None,
        n_resamples=n_resamples,
        random_state=seed,
    )


@dataclass(frozen=True)
class DecisionSelection:
    """The policy that :func:`select_decision_policy` picked, to be judged on other cases.

    Parameters
    ----------
    selected : str
        The name of the policy with the highest payoff. In a tie, the first wins.
    validation : DecisionReport
        The payoffs of all the candidates on the validation cases, without intervals.
    case_ids : frozenset
        The labels of the validation cases.

    Examples
    --------
    >>> rules = {name: DecisionPolicy(rule=name) for name in ("none", "all")}
    >>> options = {"task": DecisionTask(cost=0.2), "policies": rules, "reference": "none"}
    >>> select_decision_policy([0, 1], {}, case_ids=["a", "b"], **options).selected
    'all'
    """

    selected: str
    validation: DecisionReport
    case_ids: frozenset[Hashable]

    def __post_init__(self) -> None:
        check_option("selected", self.selected, self.validation.policies)
        object.__setattr__(self, "case_ids", frozenset(self.case_ids))


def _check_ids(case_ids: Any, y_true: Any) -> frozenset[Hashable]:
    n_rows = int(y_true.shape[0]) if hasattr(y_true, "shape") else len(y_true)
    labels = group_labels(case_ids, "case_ids")
    check_length("case_ids", labels.size, "y_true", n_rows)
    number_labels("case_ids", labels)  # raises if any label is missing
    ids = frozenset(labels.tolist())
    if len(ids) < labels.size:
        raise ValueError(f"case_ids must be unique, found {labels.size - len(ids):,} repeat(s).")
    return ids


def select_decision_policy(
    y_true: ArrayLike,
    predictions: Mapping[str, ArrayLike],
    *,
    task: DecisionTask,
    policies: Mapping[str, DecisionPolicy],
    reference: str,
    case_ids: Labels,
    sample_weight: ArrayLike | None = None,
    groups: Labels | None = None,
) -> DecisionSelection:
    """Pick the policy with the highest payoff on validation cases.

    The winner's payoff here is optimistic. :func:`evaluate_decision_policy` gives an unbiased one.

    Parameters
    ----------
    y_true, predictions, task, policies, reference : object
        As in :func:`decision_report`. Of equal payoffs, the first policy wins.
    case_ids : array-like of shape (n,)
        A different label for each case.
    sample_weight, groups : array-like of shape (n,), optional
        As in :func:`decision_report`. Groups change no payoff, and there are no intervals here.

    Returns
    -------
    DecisionSelection
        With the name ``selected``.

    Raises
    ------
    ValueError
        If a case's label is missing or repeated, or the input breaks a rule.

    Examples
    --------
    >>> rules = {"all": DecisionPolicy(rule="all"), "model": DecisionPolicy(prediction="p")}
    >>> options = {"task": DecisionTask(cost=0.25), "policies": rules, "reference": "all"}
    >>> select_decision_policy([1, 0], {"p": [0.8, 0.1]}, case_ids=[7, 8], **options).selected
    'model'
    """
    report = decision_report(
        y_true,
        predictions,
        task=task,
        policies=policies,
        reference=reference,
        n_resamples=0,
        sample_weight=sample_weight,
        groups=groups,
    )
    scale = on_host("benefit", task.benefit).max() + on_host("cost", task.cost).max()
    best = max(report.values.values()) - 1e-14 * float(scale)  # minus rounding
    selected = next(name for name, value in report.values.items() if value >= best)
    return DecisionSelection(selected, report, _check_ids(case_ids, y_true))


def evaluate_decision_policy(
    selection: DecisionSelection,
    y_true: ArrayLike,
    predictions: Mapping[str, ArrayLike],
    *,
    case_ids: Labels,
    task: DecisionTask | None = None,
    n_resamples: int = 2000,
    interval_level: float = 0.95,
    random_state: Seed = 0,
    sample_weight: ArrayLike | None = None,
    groups: Labels | None = None,
) -> DecisionReport:
    """Report on a selection's policies on test cases, which must be new to the selection.

    The choice stays ``selection.selected``, whichever does best here. Only ``case_ids`` are checked
    for overlap, so keep any group wholly on one side yourself.

    Parameters
    ----------
    selection : DecisionSelection
        From :func:`select_decision_policy`.
    y_true, predictions : object
        As in :func:`decision_report`, from the same fitted models.
    case_ids : array-like of shape (n,)
        A different label for each case.
    task : DecisionTask, optional
        Needed if the selection's had amounts for each row, to give those of these cases.
    n_resamples, interval_level, random_state, sample_weight, groups : object
        As in :func:`decision_report`.

    Returns
    -------
    DecisionReport
        The payoffs of all the candidates.

    Raises
    ------
    ValueError
        If a case was among those of the selection, or the input breaks a rule.

    Examples
    --------
    >>> rules = {"all": DecisionPolicy(rule="all"), "model": DecisionPolicy(prediction="p")}
    >>> options = {"task": DecisionTask(cost=0.25), "policies": rules, "reference": "all"}
    >>> picked = select_decision_policy([1, 0], {"p": [0.8, 0.1]}, case_ids=["a", "b"], **options)
    >>> test = [1, 1, 0, 0] * 25, {"p": [0.7, 0.2, 0.2, 0.2] * 25}
    >>> evaluate_decision_policy(picked, *test, case_ids=range(100)).values[picked.selected]
    0.1875
    """
    if not isinstance(selection, DecisionSelection):
        raise ValueError(
            f"selection must come from select_decision_policy, found {type(selection).__name__}."
        )
    if shared := _check_ids(case_ids, y_true) & selection.case_ids:
        raise ValueError(
            f"case_ids must not overlap those of the selection, found {len(shared):,} in both, "
            f"such as {next(iter(shared))!r}."
        )
    if task is None and selection.validation.task._columns:
        raise ValueError("The selection's amounts are for its own rows. Pass these rows' task.")
    return decision_report(
        y_true,
        predictions,
        task=task or selection.validation.task,
        policies=selection.validation.policies,
        reference=selection.validation.reference,
        n_resamples=n_resamples,
        interval_level=interval_level,
        random_state=random_state,
        sample_weight=sample_weight,
        groups=groups,
    )
