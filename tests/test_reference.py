"""The API reference has every model and DataModule, with every setting."""

import re
import runpy
from pathlib import Path

import griffe
import pytest

import mcdl

ROOT = Path(__file__).parent.parent
REFERENCE = runpy.run_path(str(ROOT / "docs/reference.py"))
EXPORTS = {getattr(package, name) for package in (mcdl, mcdl.models, mcdl.data) for name in package.__all__}
CLASSES = [x for x in EXPORTS if isinstance(x, type) and issubclass(x, mcdl.Completer | mcdl.DataModule)]


@pytest.fixture(scope="module")
def page():
    """What the page shows under each name."""
    extensions = griffe.load_extensions(REFERENCE["InheritedSettings"])
    package = griffe.load("mcdl", search_paths=[ROOT], extensions=extensions, docstring_parser="google")
    text = REFERENCE["on_page_markdown"]((ROOT / "docs/api.md").read_text(encoding="utf-8"))
    return {path.rpartition(".")[2]: package[path] for path in re.findall(r"^::: mcdl\.(\S+)", text, re.MULTILINE)}


@pytest.mark.parametrize("cls", sorted(CLASSES, key=str), ids=lambda cls: cls.__name__)
def test_every_setting_is_described(cls, page):
    sections = page[cls.__name__].docstring.parsed
    shown = {p.name: p.description for section in sections if section.kind == "parameters" for p in section.value}
    accepted = cls.defaults() if issubclass(cls, mcdl.Completer) else [p.name for p in REFERENCE["accepted"](cls)]
    assert not [name for name in accepted if not shown.get(name)]
