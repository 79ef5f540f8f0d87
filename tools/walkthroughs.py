"""Run the pages in docs/how-to, and write their output and pictures anew.

    python -m tools.walkthroughs            # every page, and the README's figure
    python -m tools.walkthroughs credit     # one page

A page's Python blocks share one session. A shell block is run if it starts with ``calibre-xp``.
A ``text`` block directly after a block holds what that printed. If its first line is ``...``, it
holds only the last lines, and their number is kept.
"""

import contextlib
import io
import os
import re
import runpy
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs" / "how-to"
STEP = re.compile(
    r"```(?P<language>python|sh(?=\ncalibre-xp))\n(?P<code>.*?)```\n"
    r"(?:\n```text\n(?P<shown>.*?)```\n)?",
    re.DOTALL,
)
LEFT_OUT = "...\n"
LARGEST_PICTURE = 1000, 1000


def printed_by(step, names):
    """Run a block in the current folder, and return its standard output."""
    if step["language"] == "python":
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(step["code"], names)
        return output.getvalue()
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        ["sh", "-ec", step["code"]], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(
            f"{step['code']}exited with {done.returncode}:\n{done.stdout}{done.stderr}"
        )
    return done.stdout


def refreshed(text):
    """Run a page in the current folder, and return it with the output that its blocks gave."""
    names = {}

    def with_output(step):
        printed, shown = printed_by(step, names), step["shown"] or ""
        if shown.startswith(LEFT_OUT):
            n_lines = shown.count("\n") - 1
            printed = LEFT_OUT + "".join(printed.splitlines(keepends=True)[-n_lines:])
        block = f"```{step['language']}\n{step['code']}```\n"
        return f"{block}\n```text\n{printed}```\n" if printed else block

    return STEP.sub(with_output, text)


def pictures(text):
    """Return the file names of a page's pictures. Its code must write each of them."""
    return re.findall(r"!\[.*?\]\((.*?)\)", text)


def regenerate(page):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        text = refreshed(page.read_text("utf-8"))
        for name in pictures(text):
            with Image.open(name) as image:
                image.thumbnail(LARGEST_PICTURE)
                small = image.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
                small.save(FOLDER / name, optimize=True)
    page.write_text(text, "utf-8")


def main(names):
    for page in [FOLDER / f"{name}.md" for name in names] or sorted(FOLDER.glob("*.md")):
        regenerate(page)
    if not names:
        runpy.run_path(ROOT / "docs" / "make_figure.py")


if __name__ == "__main__":
    main(sys.argv[1:])
