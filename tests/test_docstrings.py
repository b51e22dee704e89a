"""The API reference silently leaves out whatever has no docstring."""

import re
from pathlib import Path

import pytest

griffe = pytest.importorskip("griffe")  # the reader that mkdocstrings uses

ROOT = Path(__file__).parent.parent
ENTRIES = re.findall(r"^::: latentmatch\.(\S+)", (ROOT / "docs/api.md").read_text("utf-8"), re.M)


@pytest.fixture(scope="module")
def package():
    return griffe.load("latentmatch", search_paths=[ROOT])


def undocumented(item):
    """The paths of `item` and of its public members that a reader finds no text for."""
    if not item.docstring:
        yield item.path
    if item.is_module:
        own = [name for name, member in item.members.items() if not member.is_imported]
        for name in item.exports or [name for name in own if not name.startswith("_")]:
            try:
                yield from undocumented(item[name])
            except (KeyError, griffe.AliasResolutionError):  # it cannot see `a, b = ...`
                yield f"{item.path}.{name}"
    elif item.is_class:
        for name, member in item.members.items():
            is_method = member.is_function or "property" in member.labels
            if is_method and not name.startswith("_") and not explained(item, name):
                yield member.path


def explained(cls, method):
    """The text may be in a base, or in the class's own, as it is for torch's hooks."""
    listed = cls.docstring and re.search(rf"^ +{method}:", cls.docstring.value, re.M)
    if listed or method in ("forward", "extra_repr"):
        return True
    return any(owner[method].docstring for owner in (cls, *cls.mro()) if method in owner.members)


def test_the_reference_has_entries():
    assert {"WAE", "gan"} <= set(ENTRIES)


@pytest.mark.parametrize("entry", ENTRIES)
def test_every_public_name_has_a_docstring(package, entry):
    assert list(undocumented(package[entry])) == []
