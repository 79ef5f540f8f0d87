"""A file's text, as numbered lines."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from .source import Source

LONGEST_LINE = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def _guess_encoding(head: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    zeros_first, zeros_second = (head[start:200:2].count(0) for start in (0, 1))
    if 4 * max(zeros_first, zeros_second) > len(head[:200]) > 4 * min(zeros_first, zeros_second):
        return "utf-16-be" if zeros_first > zeros_second else "utf-16-le"
    return "utf-8"


def joined(lines: pa.Array, ending: str) -> pa.Buffer:
    """Return the lines as one text, with an ending after each."""
    ended = pc.binary_join_element_wise(lines, "", ending)
    return ended.buffers()[2][: pc.sum(pc.binary_length(ended)).as_py()]


class Text:
    def __init__(self, source: Source) -> None:
        self._source, self.title = source, source.title
        self.encoding = _guess_encoding(source.head)
        self.head = source.head.decode(self.encoding, "replace")
        ending = re.search(r"\r*\n", self.head) or re.search(r"\r", self.head)
        self.ending = ending[0][-2:] if ending else "\n"
        self.newline = self.ending[-1]

    def _blocks(self) -> Iterator[str]:
        decoder, plain, line = codecs.getincrementaldecoder(self.encoding)(), True, 1
        blocks = self._source.blocks()
        while True:
            block, held = next(blocks, b""), decoder.getstate()[0]
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeDecodeError as error:
                before = error.object[: error.start]
                if self.encoding == "utf-8" and plain and before.isascii():
                    # Windows-1252 shows itself only at its first accent, however late that is.
                    self.encoding, decoder = "cp1252", codecs.getincrementaldecoder("cp1252")()
                    blocks = chain([held + block], blocks)
                    continue
                line += before.decode(self.encoding, "ignore").count(self.newline)
                raise ValueError(
                    f"{self.title}, line {line}: the text is not valid {self.encoding}. Save the "
                    "file as UTF-8."
                ) from None
            if not block:
                return
            plain, line = plain and text.isascii(), line + text.count(self.newline)
            yield text

    def too_long(self, line: int) -> ValueError:
        return ValueError(
            f"{self.title}, line {line}: a row may be at most {LONGEST_LINE:,} characters long "
            "(1 MiB). Is a quote left open?"
        )

    def lines(self) -> Iterator[tuple[pa.Array, int]]:
        """Yield runs of lines, each with its first's number, but no empty lines at the end."""
        rest, line = "", 1
        for block, following in pairwise(chain(self._blocks(), [None])):
            text = rest + (block or "")
            # Unless this is the last block, the last line that has content may go on in the next.
            end = len(text.rstrip("\r\n"))
            end = (end or -1) if following is None else text.rfind(self.newline, 0, end)
            rest = text[end + 1 :]
            if end >= 0:
                lines = pc.split_pattern(pa.array([text[:end]]), self.newline).flatten()
                if (long := pc.greater(pc.utf8_length(lines), LONGEST_LINE)).true_count:
                    raise self.too_long(line + pc.index(long, True).as_py())
                yield lines, line
                line += len(lines)
            if len(rest) > LONGEST_LINE:
                raise self.too_long(line)
