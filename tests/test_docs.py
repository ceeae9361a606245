"""The examples in the README, the docs and the docstrings run, on a small budget."""

import doctest
import importlib
import re

import pytest

import keras_gen as kg
from tests import zoo

import keras  # isort: skip

pytestmark = pytest.mark.once
PAGES = [zoo.ROOT / "README.md", *sorted((zoo.ROOT / "docs").glob("*.md"))]


@pytest.mark.filterwarnings("ignore:Limiting")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    text = page.read_text()
    for link in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / link).exists()
    monkeypatch.chdir(tmp_path)
    keras.config.set_max_epochs(1)
    try:
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {"__name__": __name__})
    finally:
        keras.config.set_max_epochs(None)


def test_the_reference_names_every_export():
    text = (zoo.ROOT / "docs" / "api.md").read_text()
    assert [
        name for name in kg.__all__ if not (getattr(kg, name) and re.search(rf"\b{name}\b", text))
    ] == []


@pytest.mark.parametrize("module", ["flow.dataset", "autoregressive.windows"])
def test_docstring_examples(module):
    result = doctest.testmod(importlib.import_module(f"keras_gen.{module}"))
    assert result.attempted and not result.failed
