"""The docs' examples. Those that need a framework run in tests/live, and the CLI's in its tests."""

import numpy as np
import pytest
from common import ROOT, examples_in

import feedline as fl

PAGES = sorted(path.name for path in (ROOT / "docs").glob("*.md"))
# The page, and the framework that its example starts by importing.
RUN_LIVE = {
    ("checkpoints.md", "torch"),
    ("distributed.md", "ray"),
    ("frameworks.md", "torch"),
    ("frameworks.md", "jax"),
}


def without_frameworks(page):
    if page == "trainers.md":
        return []
    live = tuple(f"import {name}\n" for where, name in RUN_LIVE if where == page)
    return [code for code in examples_in(f"docs/{page}") if not code.startswith(live)]


@pytest.mark.parametrize("page", [page for page in PAGES if without_frameworks(page)])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)  # for the examples' sample data
    names = {"fl": fl, "np": np}
    exec("\n".join(without_frameworks(page)), names)
    names.clear()  # its functions keep its iterators in a cycle


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES if f"(docs/{page})" not in readme] == []


def test_every_operator_is_in_the_reference():
    reference = (ROOT / "docs" / "operators.md").read_text()
    names = {name for name in dir(fl.Dataset) if not name.startswith("_")}
    assert all(getattr(fl.Dataset, name).__doc__ for name in names)
    assert {name for name in names if f"`{name}" not in reference} == {
        "iterator",
        "as_numpy_iterator",
    }
