"""Hold the public docstrings to numpydoc: ``python -m tools.docstrings [names]``."""

import argparse
import inspect
import sys

from numpydoc.docscrape import get_doc_object
from numpydoc.validate import validate

import calibre

from . import public

NOT_OUR_STYLE = {
    "GL01",  # the summary starts on the line of the quotes, as in PEP 257
    "GL02",  # a docstring of one line ends there too
    "ES01",  # an extended summary is optional
    "SA01",  # and so is See Also
}


def _hidden_fields(thing: object) -> set[str]:
    """Return the parameters of a class that its docstring need not list under Parameters."""
    if not inspect.isclass(thing):
        return set()
    attributes = get_doc_object(thing)["Attributes"]
    described = {name.strip() for entry in attributes for name in entry.name.split(",")}
    # A result's fields are described once, as its attributes.
    fields = getattr(thing, "__dataclass_fields__", ())
    return {name for name in fields if name in described or name.startswith("_")}


def problems(name: str, thing: object) -> list[str]:
    """Return numpydoc's complaints about ``calibre.<name>``."""
    report = validate(f"calibre.{name}")
    found = []
    for code, message in report["errors"]:
        if code in NOT_OUR_STYLE or (code == "EX01" and "." in name):
            continue
        if code == "PR01" and (hidden := _hidden_fields(thing)):
            listed = get_doc_object(thing)["Parameters"]
            described = {part.strip() for entry in listed for part in entry.name.split(",")}
            missing = set(inspect.signature(thing).parameters) - hidden - described
            if not missing:
                continue
            message = f"Fields {sorted(missing)} not documented"
        found.append(f"{name}: {code} {message}")
    return found


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="public names or modules; by default, all")
    asked, modules = parser.parse_args(arguments).names, public.modules()
    names = [name for given in asked for name in modules.get(given, [given])]
    if unknown := sorted(set(names) - set(calibre.__all__)):
        parser.error(f"not in calibre.__all__: {', '.join(unknown)}")
    checked = list(public.objects(names))
    found = [line for name, thing in checked for line in problems(name, thing)]
    print(*found, f"{len(found)} problems in {len(checked)} docstrings", sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
