"""Read and write tables. A file's format is told from its content, whatever it is called."""

import glob
import re
import sys
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from .source import DAMAGE, Source, blocks_of, check_growth, spooled
from .table import Table, listed

_READ = "CSV, Parquet, Feather, JSON Lines, .xlsx, .npy or .npz"
_NOT_READ = {
    rb"\xd0\xcf\x11\xe0": "an old (.xls) or encrypted Excel workbook",
    rb"\x80[\x02-\x05]": "a pickle, which could run code if it were opened",
    rb"\x89HDF": "an HDF5 file",
    rb"SQLite format 3": "an SQLite database",
    rb".{8}DUCK[\0-\x7f]\0": "a DuckDB database",
    rb"ORC[\0-\x1f].{0,200}\0": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"FEA1.{0,200}\0": "a Feather file of version 1",
    rb"RD[XAB]\d\n|X\n\0\0": "an R data file",
    rb"MATLAB \d\.\d MAT-file": "a MATLAB file",
    rb"<stata_dta>": "a Stata file",
    rb"\$FL[23]": "an SPSS file",
    rb"\0{12}\xc2\xea\x81\x60": "a SAS file",
    rb'.{4}\0{4}\{"': "a safetensors file",
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"7z\xbc\xaf": "a 7-Zip archive",
    rb"Rar!\x1a": "a RAR archive",
    rb".{257}ustar[\0 ]": "a tar archive",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)": "an HTML or XML document",
}
_JSON = r'((```|#|//).*\n)?\s*(\{\s*["}]|\[\s*[{\[]|\[[-+\d\s.,eE]*\]\s*$)'
_ARCHIVES_NOT_READ = {
    "content.xml": "an OpenDocument file",
    "xl/workbook.bin": "a binary Excel workbook (.xlsb)",
    "word/document.xml": "a Word document",
    "data.pkl": "a PyTorch file, which could run code if it were opened",
}


def not_read(title: str, kind: str) -> ValueError:
    return ValueError(f"{title} is {kind}. Save the rows as {_READ}.")


def open_table(path: Path, wanted: Sequence[str], sheet: str | None, stack: ExitStack) -> Table:
    """Open a file, a pipe, ``-``, or a folder or glob of Parquet parts.

    ``wanted`` names the columns that will be read, scores first; they show where the header is.
    Temporary files last until ``stack`` closes.
    """
    title = str(path)
    if title == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise ValueError("- stands for standard input, but nothing is piped into it.")
        title, path = "standard input", spooled(blocks_of(sys.stdin.buffer), stack)
    elif path.is_dir() or (not path.exists() and glob.escape(title) != title):
        from .columnar import ParquetTable, find_parts

        return ParquetTable(title, find_parts(path))
    elif not path.is_file():
        with open(path, "rb") as pipe:
            path = spooled(blocks_of(pipe), stack)
    table = _by_content(Source(path, title), wanted, sheet, stack)
    if sheet is not None and not hasattr(table, "sheet"):
        raise ValueError(f"--sheet goes with an .xlsx workbook, which {title} is not.")
    return table


def _by_content(
    source: Source, wanted: Sequence[str], sheet: str | None, stack: ExitStack
) -> Table:
    head, title = source.head, source.title
    if re.match(rb"PAR1[^ -~]", head):
        from .columnar import ParquetTable

        return ParquetTable(title, {source.on_disk(stack): {}})
    if head.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        from .columnar import FeatherTable

        return FeatherTable(title, source.on_disk(stack))
    if head.startswith(b"\x93NUMPY"):
        from .arrays import read_npy

        return read_npy(title, source.on_disk(stack), wanted)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _from_archive(source, wanted, sheet, stack)
    for mark, kind in _NOT_READ.items():
        if re.match(mark, head, re.DOTALL):
            raise not_read(title, kind)
    from .text import Text

    text = Text(source)
    if text.head[:4096].count("\0") > 2 or "\0" in text.head[:16]:  # a stray one is let pass
        raise not_read(title, "a binary file of an unknown kind")
    if re.match(_JSON, text.head):
        from .json_lines import JsonLinesTable

        return JsonLinesTable(text, wanted)
    from .delimited import DelimitedTable

    return DelimitedTable(text, wanted)


def _from_archive(
    source: Source, wanted: Sequence[str], sheet: str | None, stack: ExitStack
) -> Table:
    """Open a zip archive: a workbook, NumPy arrays, or one packed file."""
    title, path = source.title, source.on_disk(stack)
    try:
        with zipfile.ZipFile(path) as archive:
            members = [each for each in archive.infolist() if not each.is_dir()]
    except DAMAGE as error:
        raise ValueError(f"{title} is a truncated or damaged zip file: {error}.") from None
    check_growth(title, source.path.stat().st_size, sum(each.file_size for each in members))
    if any(each.flag_bits & 1 for each in members):
        raise not_read(title, "an encrypted zip archive")
    names = [m.filename for m in members if not re.search(r"__MACOSX/|\.DS_Store$", m.filename)]
    if "xl/workbook.xml" in names:
        from .workbook import WorkbookTable

        return WorkbookTable(title, path, wanted, sheet, stack)
    if names and all(name.endswith(".npy") for name in names):
        from .arrays import read_npz

        return read_npz(title, path, wanted)
    for member, kind in _ARCHIVES_NOT_READ.items():
        if any(f"/{name}".endswith(f"/{member}") for name in names):
            raise not_read(title, kind)
    if source.packing:
        raise not_read(title, "an archive inside an archive")
    if len(names) != 1:
        raise ValueError(
            f"{title} is a zip archive of {len(names)} files ({listed(names, 10)}), and only an "
            "archive of one is read. Unpack it, and name the file."
        )
    return _by_content(Source(path, title, names[0]), wanted, sheet, stack)
