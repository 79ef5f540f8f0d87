"""Turn the distinct labels in a column into outcomes, and say how they were understood."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._data.names import (
    CrossedNamesError,
    exact_number,
    order_by_name,
    own_words,
    plain,
    whole_number,
)
from .._utils.messages import warn
from .reader import Where
from .tables.table import listed

UNREADABLE, TIE = -1, -2
"""Codes beside the class numbers."""
_YES = {"true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero", "si", "sí", "100%"}
_NO = {"false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso", "0%"}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "?"}
_HALF = "0.5"
_RARE = 0.02
"""Up to this share of the rows, labels that fit no class may be slips."""


class Labels(NamedTuple):
    """A column, as its distinct values and each row's position among them."""

    name: str
    texts: list[str]
    positions: np.ndarray
    where: Where

    def tally(self, keys: Sequence[str], named: Sequence[str] = ()) -> Counter[str]:
        """Count the rows by key, but for the spellings of "missing" that are not ``named``."""
        tally: Counter[str] = Counter()
        counts = np.bincount(self.positions, minlength=len(keys))
        for key, count in zip(keys, counts.tolist(), strict=True):
            if key in named or key not in _MISSING:
                tally[key] += count
        return tally

    def has_value(self, row: int) -> bool:
        return plain(self.texts[self.positions[row]]) not in _MISSING

    def spelt(self, keys: Sequence[str], key: str) -> str:
        return self.texts[keys.index(key)] if key in keys else key

    def counted(self, keys: Sequence[str], tally: Counter[str], most: int = 10) -> str:
        shown = [f"{self.spelt(keys, k)[:60]!r} ({n:,})" for k, n in tally.most_common(most)]
        more = f" and {len(tally) - most:,} more" if len(tally) > most else ""
        return ", ".join(shown) + more or "nothing"

    def first(self, keys: Sequence[str], among: Counter[str]) -> str:
        """Say where one of some keys first occurs, and how it is spelt there."""
        row = int(np.array([key in among for key in keys])[self.positions].argmax())
        return f"{self.where(row)}: {self.texts[self.positions[row]][:60]!r}"

    def coded(self, keys: Sequence[str], codes: dict[str, int]) -> np.ndarray:
        kind = np.min_scalar_type(-2 - len(codes))
        return np.array([codes.get(key, UNREADABLE) for key in keys], kind)[self.positions]


class Outcomes(NamedTuple):
    codes: np.ndarray
    classes: list[str]
    """What 0 and 1 stand for, or the label of each score column."""
    understood: str


def _key(label: str) -> str:
    """Return the same key for each spelling of one of two labels, or of a tie."""
    text = plain(label)
    if text in ("1/2", "½", "50%") or exact_number(text) == 0.5:
        return _HALF
    return "1" if text in _YES else "0" if text in _NO else text


def _settle_strays(
    labels: Labels, keys: list[str], strays: Counter[str], may_drop: bool, drop: bool, advice: str
) -> None:
    """Stop at labels that fit no class. Dropping them could remove a whole outcome."""
    if not strays:
        return
    if may_drop and drop:
        warn(f"Rows were dropped for their label: {labels.counted(keys, strays)}.")
        return
    slips = " If such labels are slips, --drop-missing leaves them out." if may_drop else ""
    raise ValueError(
        f"{labels.first(keys, strays)} is not one of the labels. The column holds "
        f"{labels.counted(keys, labels.tally(keys))}. {advice}{slips}"
    )


def _named_sides(labels: Labels, keys: list[str], arguments: Namespace) -> list[list[str]]:
    """Return the keys that ``--negative`` and ``--positive`` name."""
    sides = []
    for flag, given in (("--negative", arguments.negative), ("--positive", arguments.positive)):
        parts = [p for g in given or () for p in ([g] if _key(g) in keys else g.split(","))]
        side = list(dict.fromkeys(map(_key, parts)))
        absent = [part for part in parts if _key(part) not in keys]
        if absent:
            found = labels.counted(keys, labels.tally(keys))
            problem = f"{flag} {' '.join(absent)} is not in column {labels.name!r}, which holds"
            if len(absent) == len(parts):
                raise ValueError(f"{problem} {found}.")
            warn(f"{problem} {found}.")
        sides.append(side)
    if both := set(sides[0]) & set(sides[1]):
        raise ValueError(f"{listed(sorted(both))} cannot be both --positive and --negative.")
    return sides


def two_classes(labels: Labels, arguments: Namespace) -> Outcomes:
    keys = list(map(_key, labels.texts))
    negative, positive = _named_sides(labels, keys, arguments)
    tally = labels.tally(keys, negative + positive)
    advice = (
        "Name each spelling with --positive and --negative; or pass --one-vs-rest, if all but "
        "--positive are negative; or --predicted COL, if the score is a prediction's confidence."
    )
    ties = Counter(
        {_HALF: tally.pop(_HALF)} if _HALF in set(tally) - {*negative, *positive} else {}
    )
    if not positive:
        if negative or not ({"0", "1"} <= set(tally) or set(tally) <= {"0", "1"}):
            raise ValueError(
                f"Column {labels.name!r} holds {labels.counted(keys, tally + ties)}, and which is "
                "positive is not clear. Pass --positive LABEL, for the one whose chance the score "
                f"gives.{' ' + advice if len(tally) > 2 else ''}"
            )
        positive, negative = ["1"], ["0"]
    others = [key for key, _ in tally.most_common() if key not in positive]
    if arguments.one_vs_rest and not arguments.positive:
        raise ValueError("--one-vs-rest needs --positive LABEL, for the one.")
    negative = others if arguments.one_vs_rest else negative or others[:1]
    strays = Counter({key: tally[key] for key in set(others) - set(negative)})
    if ties and not (arguments.ties or arguments.drop_missing or strays):
        raise ValueError(
            f"{labels.first(keys, ties)} looks like a tie, as in {ties.total():,} row(s). Pass "
            "--ties half to count each as half a win and half a loss, or --ties drop."
        )
    # Beside 0 and 1, a word such as "pending" is no third class, but 2, 3 and 4 would be.
    are_notes = {*positive, *negative} == {"0", "1"} and (
        strays.total() == 1 or all(exact_number(key) is None for key in strays)
    )
    share = strays.total() / max(1, tally.total())
    may_drop = bool(arguments.negative) or share <= (0.5 if are_notes else _RARE)
    _settle_strays(labels, keys, strays, may_drop, arguments.drop_missing, advice)

    codes = {_HALF: TIE} | dict.fromkeys(negative, 0) | dict.fromkeys(positive, 1)
    no, yes = (Counter({key: tally[key] for key in side}) for side in (negative, positive))
    return Outcomes(
        labels.coded(keys, codes),
        [
            " or ".join(labels.spelt(keys, key) for key in side[:10])
            for side in (negative, positive)
        ],
        f"Labels: {labels.name!r}. The score is the chance of {labels.counted(keys, yes)}, against "
        f"{labels.counted(keys, no)}.",
    )


def correct_predictions(truth: Labels, predicted: Labels) -> Outcomes:
    """Return 1 where the predicted label is the true one."""
    spell: Callable[[str], str] = plain
    if len(set(map(_key, truth.texts + predicted.texts)) - _MISSING) <= 2:
        spell = _key
    words = [text for text in predicted.texts if whole_number(text) is None]
    if len({word.casefold() for word in words}) < len(set(words)):
        spell = str  # a program wrote both "a" and "A", so they are two classes
    keys = [list(map(spell, each.texts)) for each in (truth, predicted)]
    known = [{key for key in each if key.casefold() not in _MISSING} for each in keys]
    if not known[0] & known[1]:
        raise ValueError(
            f"No label in {truth.name!r} ({listed(truth.texts, 5)}) occurs in {predicted.name!r} "
            f"({listed(predicted.texts, 5)}). --label and --predicted must use the same names."
        )
    codes = {key: at for at, key in enumerate(known[0] | known[1])}
    true, guessed = truth.coded(keys[0], codes), predicted.coded(keys[1], codes)
    right = np.where((true < 0) | (guessed < 0), UNREADABLE, true == guessed).astype(np.int8)
    return Outcomes(
        right,
        ["wrong", "right"],
        f"Labels: the score is the chance that {predicted.name!r} equals {truth.name!r}, as it "
        f"does in {np.count_nonzero(right == 1):,} of {np.count_nonzero(right >= 0):,} rows.",
    )


def _paired(names: Sequence[str], classes: Sequence[str], most: int = 10) -> str:
    if list(names) == list(classes):
        return f"each with the score column of that name: {listed(names, most)}"
    pairs = [f"{label!r} with {name!r}" for name, label in zip(names[:most], classes, strict=False)]
    return ", ".join(pairs) + (f" and {len(names) - most} more" if len(names) > most else "")


def _bear_out(scores: np.ndarray, codes: np.ndarray) -> bool:
    """Say whether each class's rows raise its own column most, and by over a standard error."""
    usable = (codes >= 0) & ~np.isnan(scores).any(axis=1)
    scores, codes = scores[usable], codes[usable]
    if codes.size == 0 or (codes.min(), codes.max()) != (0, scores.shape[1] - 1):
        return False
    mean, spread = scores.mean(axis=0), scores.std(axis=0)
    for code in np.unique(codes):
        rows = scores[codes == code]
        lift = (rows.mean(axis=0) - mean) * np.sqrt(len(rows)) / np.where(spread > 0, spread, 1)
        if lift.argmax() != code or lift[code] <= 1:
            return False
    return True


def many_classes(
    labels: Labels, names: Sequence[str], scores: np.ndarray, arguments: Namespace
) -> Outcomes:
    """Match labels to ``--classes``, to the score columns' names, or to 0 to k - 1.

    The last is a guess, and is taken only where the scores bear it out.
    """
    spell = _key if len(names) == 2 else plain
    keys, given = list(map(spell, labels.texts)), arguments.classes
    advice = "Pass --classes with the label of each score column, in order."
    if given is not None:
        given = given[0].split(",") if len(given) == 1 else given
        classes = list(map(spell, given))
        if not len(given) == len(set(classes)) == len(names):
            raise ValueError(f"--classes must name {len(names)} different labels, one a column.")
        tally, clear = labels.tally(keys, classes), True
    else:
        readings = [list(map(spell, reading)) for reading in (names, own_words(names))]
        tally = labels.tally(keys, readings[0])
        readings.append(list(map(str, range(len(names)))))
        covered = [sum(tally[key] for key in r) * (len(set(r)) == len(r)) for r in readings]
        classes = readings[int(np.argmax(covered))]
        clear = bool(max(covered)) and not (set(tally) - set(classes) and set(classes) - set(tally))
    codes = labels.coded(keys, {_HALF: TIE} | {key: at for at, key in enumerate(classes)})
    if given is None and not (clear and (classes is not readings[2] or _bear_out(scores, codes))):
        raise ValueError(
            f"Column {labels.name!r} holds {labels.counted(keys, tally)}, and which goes with "
            f"which score column ({listed(names, 10)}) is not clear. {advice}"
        )
    strays = Counter({key: n for key, n in tally.items() if key not in classes})
    if arguments.ties and len(names) == 2:
        del strays[_HALF]
    elif len(names) == 2 and _HALF in strays:
        advice = "For outcomes coded 0.5, pass --ties drop."
    share = strays.total() / max(1, tally.total())
    may_drop = strays.total() == 1 or share <= (0.5 if given else _RARE)
    _settle_strays(labels, keys, strays, may_drop, arguments.drop_missing, advice)
    spelt = given or [labels.spelt(keys, key) for key in classes]
    if unused := [label for label, key in zip(spelt, classes, strict=True) if not tally[key]]:
        warn(f"No row of {labels.name!r} has the label {listed(unused, 10)}.")
    return Outcomes(codes, spelt, f"Labels: {labels.name!r}, pairing {_paired(names, spelt)}.")


def flags_of(labels: Labels) -> np.ndarray:
    """Read one of several outcome columns."""
    return labels.coded(list(map(_key, labels.texts)), {"0": 0, "1": 1, _HALF: TIE})


def _in_order_of(names: Sequence[str], columns: Sequence[Labels]) -> list[Labels]:
    """Return the outcome column of each score column."""
    titles = [column.name for column in columns]
    if len(columns) != len(names):
        raise ValueError(
            f"--label must name one column, or one for each of the {len(names)} score column(s), "
            f"found {listed(titles, 10)}."
        )
    try:
        order = order_by_name(names, titles) or range(len(names))
    except CrossedNamesError:
        raise ValueError(
            f"The names of --label ({listed(titles, 10)}) do not follow those of --score "
            f"({listed(names, 10)}). Give both in the same order."
        ) from None
    return [columns[at] for at in order]


def one_column_a_label(columns: Sequence[Labels], names: Sequence[str]) -> Outcomes:
    """Return a 0/1 matrix, in which a row may have any number of ones."""
    columns = _in_order_of(names, columns)
    flags, titles = np.column_stack(list(map(flags_of, columns))), [c.name for c in columns]
    return Outcomes(
        np.maximum(flags, UNREADABLE),
        titles,
        f"Labels: any number a row, pairing {_paired(names, titles)}.",
    )


def one_column_a_class(columns: Sequence[Labels], names: Sequence[str]) -> Outcomes:
    """Return the class whose column holds the row's one 1."""
    columns = _in_order_of(names, columns)
    flags, titles = np.column_stack(list(map(flags_of, columns))), [c.name for c in columns]
    wins, halves = (flags == 1).sum(axis=1), (flags == TIE).sum(axis=1)
    unreadable, tied = (flags == UNREADABLE).any(axis=1), (wins == 0) & (halves == 2)
    wrong = ~(unreadable | tied | ((wins == 1) & (halves == 0)))
    if wrong.any():
        row = int(wrong.argmax())
        raise ValueError(
            f"{columns[0].where(row)}: each row must have a 1 in just one of {listed(titles, 10)}, "
            f"but this has {wins[row]}. Give --score and --label a column for every class; or, if "
            "a row may have any number of labels, pass --multi-label to report or fit."
        )
    codes = np.select([unreadable, tied], [UNREADABLE, TIE], (flags == 1).argmax(axis=1))
    return Outcomes(codes, titles, f"Labels: one column a class, pairing {_paired(names, titles)}.")
