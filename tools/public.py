"""The public interface, found by inspection so that a new name needs no entry here."""

import importlib
import inspect
import pkgutil
from collections.abc import Iterator

import calibre


def modules() -> dict[str, list[str]]:
    """Return the names that each public module exports."""
    found = (m.name for m in pkgutil.iter_modules(calibre.__path__) if not m.name.startswith("_"))
    return {name: sorted(importlib.import_module(f"calibre.{name}").__all__) for name in found}


def members(cls: type) -> dict[str, object]:
    """Return the public methods and properties that calibre itself gives a class."""
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.partition(".")[0] != "calibre":
            continue
        for name in vars(base):
            if name.startswith("_") and name != "__call__":
                continue
            member = inspect.getattr_static(cls, name)
            if isinstance(member, property):
                found[name] = member
            elif inspect.isroutine(member) or inspect.isdatadescriptor(member):
                function = inspect.unwrap(getattr(cls, name))
                # scikit-learn adds set_fit_request and the like to each subclass.
                if getattr(function, "__module__", "").partition(".")[0] == "calibre":
                    found[name] = function
    return found


def objects(names: list[str] | None = None) -> Iterator[tuple[str, object]]:
    """Yield each name with its object, and then a class's members, each of those once."""
    seen = set()
    chosen = sorted(names or calibre.__all__, key=lambda name: name != "BaseCalibrator")
    for name in chosen:
        thing = getattr(calibre, name)
        yield name, thing
        if inspect.isclass(thing):
            for attribute, member in members(thing).items():
                if member not in seen:
                    seen.add(member)
                    yield f"{name}.{attribute}", member
