"""The site: README.md as the index, every page in docs/, and a generated reference.

The source folder is the repository's root, so that a link means the same on the site and in a plain
view of the files. The reference's pages are written to ``api/``, which git ignores.
"""

import inspect
import re
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

import calibre  # noqa: E402
from tools import public  # noqa: E402

project = "calibre"
release = calibre.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/**/*.md", "api/*.rst"]
html_theme = "furo"
html_title = f"calibre {release}"
html_show_copyright = False
html_show_sourcelink = False
myst_heading_anchors = 4
autodoc_typehints = "none"  # each docstring gives its types in words
autosummary_generate = False
numpydoc_show_class_members = False
nitpicky = True


def _title(text, line="="):
    return f"{text}\n{line * len(text)}\n\n"


def _entry(name):
    thing = getattr(calibre, name)
    if not inspect.isclass(thing):
        return f".. autofunction:: {name}\n\n"
    # What every calibrator inherits is described once, under BaseCalibrator.
    inherits = thing is not calibre.BaseCalibrator and issubclass(thing, calibre.BaseCalibrator)
    shared = public.members(calibre.BaseCalibrator) if inherits else {}
    text = f".. autoclass:: {name}\n\n"
    if inherits:
        text += "   It has the methods of :class:`BaseCalibrator`.\n\n"
    for attribute, member in public.members(thing).items():
        if shared.get(attribute) is not member:
            kind = "autoproperty" if isinstance(member, property) else "automethod"
            text += f"   .. {kind}:: {attribute}\n\n"
    return text


def _write_reference(app):
    folder = ROOT / "api"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for module, names in public.modules().items():
        page = _title(f"calibre.{module}") + "Each name also imports from ``calibre``.\n\n"
        page += ".. currentmodule:: calibre\n\n.. autosummary::\n   :nosignatures:\n\n"
        page += "".join(f"   {name}\n" for name in names) + "\n"
        page += "".join(map(_entry, names))
        (folder / f"{module}.rst").write_text(page, "utf-8")


def _add_contents(app, name, source):
    """List the pages in the sidebar: in the README's order, and then any that it does not link."""
    if name != root_doc:
        return
    pages = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))
    pages.append("CHANGELOG.md")
    pages.sort(key=lambda page: (page not in source[0], source[0].rfind(f"]({page})")))
    reference = [f"api/{module}" for module in public.modules()]
    for caption, entries in {"Manual": pages, "Reference": reference}.items():
        lines = ["```{toctree}", ":hidden:", f":caption: {caption}", *entries, "```"]
        source[0] += "\n" + "\n".join(lines) + "\n"


def _link_public_names(app, name, source):
    """Link each name in the API index to its reference, so that the file itself stays plain."""

    def link(match):
        return f"{{py:obj}}`~calibre.{match[1]}`" if match[1] in calibre.__all__ else match[0]

    if name == "docs/api":
        source[0] = re.sub(r"`(\w+)`", link, source[0])


def _inherited_method(app, env, node, text):
    """Send a link to a calibrator's inherited method to where that is described."""
    name = node["reftarget"].rpartition(".")[2]
    if node.get("reftype") == "meth" and name in public.members(calibre.BaseCalibrator):
        target = f"calibre.BaseCalibrator.{name}"
        python = env.get_domain("py")
        return python.resolve_xref(env, node["refdoc"], app.builder, "meth", target, node, text)
    return None


def _write_index(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("builder-inited", _write_reference)
    app.connect("source-read", _add_contents)
    app.connect("source-read", _link_public_names)
    app.connect("missing-reference", _inherited_method)
    app.connect("build-finished", _write_index)
