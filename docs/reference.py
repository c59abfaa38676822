"""Completes the API reference from the code: an MkDocs hook that lists exports, and a Griffe extension for settings."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import griffe


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Replace `<!-- exports of PACKAGE -->` by an entry for each export that the page does not name itself."""

    def entries(match: re.Match[str]) -> str:
        package = import_module(match[1])
        exports = [getattr(package, name) for name in package.__all__]
        named = re.findall(r"^::: .*\.(\w+)$", markdown, re.MULTILINE)
        return "\n".join(f"::: {x.__module__}.{x.__name__}" for x in exports if x.__name__ not in named)

    return re.sub(r"<!-- exports of ([\w.]+) -->", entries, markdown)


def accepted(cls: type) -> Iterator[inspect.Parameter]:
    """The constructor's parameters, then those that it passes on to its bases as `**kwargs`."""
    for owner in cls.__mro__:
        if "__init__" in vars(owner):
            parameters = list(inspect.signature(owner.__init__).parameters.values())[1:]
            yield from (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
            if not any(p.kind == p.VAR_KEYWORD for p in parameters):
                return


def settings(cls: type) -> list[griffe.DocstringParameter]:
    """Each accepted setting, with its default and the description of the nearest class that gives one."""
    descriptions, found = {}, {}
    for owner in reversed(cls.__mro__):
        for section in griffe.Docstring(owner.__doc__ or "").parse("google", warnings=False):
            if isinstance(section, griffe.DocstringSectionParameters):
                descriptions |= {parameter.name: parameter.description for parameter in section.value}
    for p in accepted(cls):
        kind = re.sub(r"\b(\w+\.)+(?=[A-Z])", "", inspect.formatannotation(p.annotation))
        default = None if p.default is p.empty else repr(p.default)
        entry = griffe.DocstringParameter(
            p.name, description=descriptions.get(p.name, ""), annotation=kind, value=default
        )
        found.setdefault(p.name, entry)
    return list(found.values())


class InheritedSettings(griffe.Extension):
    """Shows all of a model's or a DataModule's settings under its class, so each is written only once."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        if not cls.docstring or not any(base.name in ("Completer", "DataModule") for base in cls.mro()):
            return
        sections = cls.docstring.parsed
        sections[:] = [s for s in sections if not isinstance(s, griffe.DocstringSectionParameters)]
        sections.insert(1, griffe.DocstringSectionParameters(settings(griffe.dynamic_import(cls.path))))
