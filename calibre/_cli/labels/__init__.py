"""Turn labels as people write them into the class numbers that the library takes."""

from argparse import Namespace
from collections.abc import Sequence

from ..read.scan import Scan
from .many_scores import listed_or_other, many_classes, outcome_columns
from .one_score import correct_predictions, two_classes
from .tally import Outcomes


def _check_flags(arguments: Namespace, n_scores: int, n_labels: int) -> None:
    if arguments.multi_label and not n_scores == n_labels > 1:
        raise ValueError(
            "--multi-label needs several --score columns and a 0/1 --label column for each, found "
            f"{n_scores} and {n_labels}."
        )
    if arguments.multi_label and (arguments.by or arguments.ties):
        raise ValueError(
            f"{'--by' if arguments.by else '--ties'} does not go with --multi-label. Pass one "
            "label's --score and --label alone."
        )
    one_score = ("positive", "negative", "one_vs_rest", "predicted")
    given = [f"--{name.replace('_', '-')}" for name in one_score if getattr(arguments, name)]
    if (given and n_scores > 1) or (arguments.classes and n_scores == 1):
        flag = given[0] if given else "--positive"
        raise ValueError(f"{flag} goes with one score column, and --classes with several.")
    if arguments.predicted and (len(given) > 1 or arguments.ties):
        other = given[0] if len(given) > 1 else "--ties"
        raise ValueError(f"With --predicted a row is right or wrong, so {other} has no meaning.")
    if n_labels > 1 and (given or arguments.classes):
        raise ValueError(f"{(given or ['--classes'])[0]} goes with one --label column.")
    if arguments.ties == "half" and n_scores > 1:
        raise ValueError("--ties half needs one score column. Pass that alone, or --ties drop.")


def read_outcomes(
    scan: Scan, names: Sequence[str], arguments: Namespace, lists_top_few: bool
) -> Outcomes:
    """Read the labels of the score columns with these ``names``, in the layout of the flags."""
    labels = scan.spelt["label"]
    _check_flags(arguments, len(names), len(labels))
    if len(labels) > 1:
        return outcome_columns(labels, names, arguments)
    if arguments.predicted:
        return correct_predictions(labels[0], scan.spelt["predicted"][0], arguments.drop_missing)
    if len(names) == 1:
        return two_classes(labels[0], arguments)
    if lists_top_few:
        return listed_or_other(labels[0], names, arguments.drop_missing)
    return many_classes(labels[0], names, scan.scores[0], arguments)
