"""How each SQL dialect spells names, labels and numbers.

The same text can mean different things on two engines: ``"score"`` is a string on MySQL, and a
backslash may or may not escape a quote. So an expression opens with a *guard*, a true condition
that is a syntax error on any engine that would misread the rest. Labels are written in a form that
does not depend on how an engine or its settings treat quotes and backslashes.

SQLGlot would quote for one engine at its default settings, and do nothing about another. So this
table is our own, and the tests use SQLGlot only to check it.
"""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, time
from fractions import Fraction
from typing import Any, Literal, TypeAlias

import numpy as np

from .._inputs.labels import other_forms, without_decimal
from .._utils.names import value_in

DialectName: TypeAlias = Literal[
    "ansi", "sqlite", "duckdb", "postgres", "mysql", "spark", "bigquery", "snowflake"
]

_UNUSUAL = re.compile(r"[^ A-Za-z0-9_.,:/+-]")


def number(value: float) -> str:
    """Write a double. It needs an exponent, or engines would read it as a DECIMAL."""
    size = abs(float(value))
    text = np.format_float_scientific(size, trim="-", exp_digits=1).replace("+", "")
    if 0.1 <= size < 1:
        text = f"{size!r}e0"[1:]
    return f"(-{text})" if value < 0 else text


def _without_nul(kind: str, text: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold a {kind} with a NUL character, found {text!r}.")
    return text


@dataclass(frozen=True)
class Dialect:
    """Standard SQL, with templates for what engines vary. ``{0}`` stands for a value."""

    guard: str
    most_bytes: float = math.inf
    limit: str = ""  # most_bytes in words, for a warning
    double: str = "{0}::FLOAT8"  # casts a column, a call or an expression in brackets
    beside_a_double: str = ""  # a shorter cast, for a column compared with or added to a double
    is_number: str = "{x}<=0e0 OR -{x}<0e0"  # false for NaN, which most engines sort above all
    clip: str = "LEAST(GREATEST({0},{low}),{high})"
    quote: str = '"'
    hex_text: str = ""  # text from its bytes, where settings change how escapes are read
    times_are_text: bool = False

    def finished(self, text: str) -> str:
        return text

    def column(self, name: str) -> str:
        return (self.beside_a_double or self.double).format(name)

    def name(self, name: Any) -> str:
        if not isinstance(name, str) or not name:
            raise ValueError(f"A column must be named by text, found {name!r}.")
        return self.quote + self._escaped_name(_without_nul("name", name)) + self.quote

    def _escaped_name(self, name: str) -> str:
        return name.replace(self.quote, 2 * self.quote)

    def text(self, text: str) -> str:
        if self.hex_text and _UNUSUAL.search(text):
            return self.hex_text.format(text.encode().hex())
        quoted = "'" + text.replace("'", "''").replace("\\", "\\\\") + "'"
        # Engines read a doubled backslash as one or as two. This gives one either way.
        return rf"REPLACE({quoted},'\\',SUBSTR('\\',1,1))" if "\\" in text else quoted

    def exact(self, value: float) -> str:
        """Write a double that must be read to the last bit, which SQLite misses near a tie."""
        if 0 < abs(value) < 1e-280:  # it also misreads nearly subnormal numbers
            return f"({self.double.format(self.exact(value * 2.0**200))}/{self.exact(2.0**200)})"
        miss = abs(Fraction(repr(float(value))) - Fraction(value))
        return f"({value:.18e})" if miss > 0.48 * math.ulp(value) else number(value)

    def label(self, label: Any) -> str:
        if isinstance(label, bool):
            return "TRUE" if label else "FALSE"
        if isinstance(label, int):
            return str(label)
        if isinstance(label, float) and math.isfinite(label):
            return self.exact(label)
        if not isinstance(label, str):
            raise ValueError(f"SQL cannot match the segment {label!r}; use text, numbers or dates.")
        return self.text(_without_nul("label", label))

    def matches(self, column: str, label: Any, known: set[Any]) -> list[tuple[str, str]]:
        """Return pairs of an expression and a literal; one pair is equal in the label's rows."""
        forms = label, *sorted(self.forms(label) - known, key=repr)
        return [(column, self.label(form)) for form in forms]

    def forms(self, label: Any) -> set[Any]:
        """Return the other forms in which a database may store a label, such as a date."""
        if not (isinstance(label, str) and isinstance(value_in(label), datetime)):
            return set(other_forms(label))
        given = datetime.fromisoformat(label)
        moments = [given]
        if given.tzinfo and self.times_are_text:  # with no zone, a time counts as in UTC
            moments.append(given.astimezone(UTC).replace(tzinfo=None))
        layouts = [(" ", "auto"), ("T", "auto"), (" ", "microseconds")]
        if not given.microsecond % 1000:
            layouts.append((" ", "milliseconds"))
        forms = {moment.isoformat(*layout) for moment in moments for layout in layouts}
        days = (day.date() for day in moments if not day.tzinfo and day.time() == time())
        return forms | set(map(str, days))


class _Sqlite(Dialect):
    def exact(self, value: float) -> str:
        """Write a ratio of integers, as builds with no long double misread more decimals."""
        numerator, denominator = float(value).as_integer_ratio()
        if denominator == 1:
            return super().exact(value)
        n_shifts, last_shift = divmod(denominator.bit_length() - 1, 62)
        return f"({numerator}.{'/(1<<62)' * n_shifts}/(1<<{last_shift}))"


class _MySql(Dialect):
    def matches(self, column: str, label: Any, known: set[Any]) -> list[tuple[str, str]]:
        """Compare text only with text, byte for byte. By default ``'a' = 'A ' = 'ä' = 0``."""
        if not isinstance(label, str):
            if_number = f"CASE WHEN {self.is_number.format(column)} THEN {column} END"
            return super().matches(if_number, label, known)
        pairs = super().matches(f"CAST(CONVERT({column} USING utf8mb4) AS BINARY)", label, known)
        if not isinstance(meaning := value_in(label), str):
            unless_text = f"CASE WHEN CHARSET({column})='binary' THEN {column} END"
            if isinstance(meaning, datetime):
                meaning = str(meaning.replace(tzinfo=None))
            pairs.append((unless_text, self.label(without_decimal(meaning))))
        return pairs


class _Spark(Dialect):
    def _escaped_name(self, name: str) -> str:
        if "${" in name:  # which Spark replaces even within quotes
            raise ValueError(f"Spark would take part of the name {name!r} for a variable.")
        return super()._escaped_name(name)


class _BigQuery(Dialect):
    def text(self, text: str) -> str:
        # BigQuery does not escape a quote by doubling it, and takes no line break within quotes.
        apart = re.sub(r"['\\\n\r]", lambda match: f"'||CHR({ord(match[0])})||'", text)
        return f"'{apart}'"

    def _escaped_name(self, name: str) -> str:
        if "." in name:
            raise ValueError(f"BigQuery would take the name {name!r} for a path, by its full stop.")
        return re.sub(r"[`\\]", r"\\\g<0>", name).replace("\n", r"\n").replace("\r", r"\r")

    def forms(self, label: Any) -> set[Any]:
        return set(other_forms(label))  # comparing a DATE column with a time is an error


class _Snowflake(Dialect):
    def finished(self, text: str) -> str:
        """Cast each double from text, as a literal may be read as a NUMBER.

        That has at most 37 decimals: docs.snowflake.com/en/sql-reference/data-types-numeric.
        """
        quoted_or_double = r"""("[^"]*"|'[^']*')|[\d.]+e[-+]?\d+"""
        return re.sub(quoted_or_double, lambda match: match[1] or f"'{match[0]}'::FLOAT8", text)


DIALECTS = {
    # MySQL has no cast to VARCHAR, and MariaDB, Spark and BigQuery none to DOUBLE PRECISION.
    "ansi": Dialect(
        "CAST(CAST(1 AS DOUBLE PRECISION) AS VARCHAR(9)) IS NOT NULL",
        double="CAST({0} AS DOUBLE PRECISION)",
        is_number="{x}<0 OR -{x}<0 OR REPLACE(CAST({0} AS VARCHAR(99)),'0','')"
        "<>CAST({0} AS VARCHAR(99))",
        clip="CASE WHEN {0}<{low} THEN {low} WHEN {0}>{high} THEN {high} ELSE {0} END",
    ),
    "sqlite": _Sqlite(
        "LIKELY(1)",
        double="CAST({0} AS REAL)",
        beside_a_double="{0}*1",
        is_number="{0}=CAST({0} AS REAL)",
        clip="MIN(MAX({0},{low}),{high})",
        quote="`",
        times_are_text=True,
    ),
    "duckdb": Dialect("1::FLOAT8=1"),
    "postgres": Dialect("1::FLOAT8=1"),
    # The default max_allowed_packet, as MariaDB 10.11 reports it. MySQL's is higher.
    "mysql": _MySql(
        "_utf8mb4'a' IS NOT NULL",
        16 << 20,
        "MariaDB by default takes a query of at most 16 MiB",
        double="({0}+0e0)",
        beside_a_double="{0}",
        is_number="{0}<>0e0 OR {0} REGEXP '^ *[-+]?[0.]+(e[-+]?[0-9]+)? *$'",
        quote="`",
        hex_text="X'{0}'",
        times_are_text=True,
    ),
    # "The maximum query text size is 16 MiB": the Statement Execution API, in Databricks' SDKs.
    "spark": _Spark(
        "1D=1",
        16 << 20,
        "Databricks' API takes a query of at most 16 MiB",
        double="CAST({0} AS DOUBLE)",
        beside_a_double="{0}",
        quote="`",
        hex_text="CAST(X'{0}' AS STRING)",
    ),
    # cloud.google.com/bigquery/quotas, under views and query jobs.
    "bigquery": _BigQuery(
        "SAFE_CAST(1 AS FLOAT64)=1",
        256_000,
        "BigQuery takes a view of at most 256 K characters, and a query of at most 1 MB",
        double="CAST({0} AS FLOAT64)",
        quote="`",
    ),
    # 1 MB is advice, and longer queries run: docs.snowflake.com/en/user-guide/query-size-limits.
    "snowflake": _Snowflake("1::FLOAT8=1"),
}
