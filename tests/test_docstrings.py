"""Every public name is in the reference, with its arguments, its result and an example that runs.

docs/api.md says what the reference holds: each `::: name`, and the `members` of a class.
"""

import doctest
import inspect
import pkgutil
import re

import numpy as np
import pandas as pd
import pytest

import keras_gen as kg
from tests import zoo

import keras  # isort: skip

pytestmark = pytest.mark.once
ENTRY = r"^::: (\S+)\n(?:    options: \{members: \[([^]]*)\]\})?"
REFERENCE = {
    path: re.findall(r"\w+", members)
    for path, members in re.findall(ENTRY, (zoo.ROOT / "docs" / "api.md").read_text(), re.M)
}
each_entry = pytest.mark.parametrize("path", REFERENCE, ids=lambda p: p.removeprefix("keras_gen."))


def function_of(member):
    """The function behind a property, cached or not."""
    return getattr(member, "fget", None) or getattr(member, "func", member)


def section(text, title):
    found = re.search(rf"^{title}:\n((?:    .*\n|\n)*)", text + "\n", re.M)
    return found[1] if found else ""


def faults(thing, is_shown=False, is_property=False):
    text = inspect.cleandoc(thing.__doc__ or "")
    if not text or text.startswith(f"{thing.__name__}("):  # what a dataclass writes by itself
        return ["no docstring"]
    # Users never make a result, and a class that inherits its arguments may refer to its parent.
    has_arguments = not inspect.isclass(thing) or (
        "__init__" in vars(thing) and thing is not kg.Forecast
    )
    signature = inspect.signature(thing) if has_arguments else inspect.Signature()
    described = re.findall(
        r"^    \**(\w+)(?: \(.*?\))?:", section(text, "Args") + section(text, "Attributes"), re.M
    )
    found = [
        f"argument {name} is not described"
        for name, parameter in signature.parameters.items()
        if name not in ("self", "cls", *described)
        and not name.startswith("_")
        and not (inspect.isclass(thing) and parameter.kind is parameter.VAR_KEYWORD)  # Keras' own
    ]
    gives = inspect.isfunction(thing) and signature.return_annotation is not None
    if gives and not is_property and not section(text, "(?:Returns|Yields)"):
        found.append("no Returns")
    if ">>>" not in section(text, "Examples?") and not is_shown:
        found.append("no Example")
    return found


def test_the_reference_holds_every_export():
    exports = [getattr(m, name) for m in (kg, kg.layers, kg.plots) for name in m.__all__]
    exports += [
        function
        for name, function in vars(kg.datasets).items()
        if getattr(function, "__module__", None) == "keras_gen.datasets" and name[0] != "_"
    ]
    listed = [pkgutil.resolve_name(path) for path in REFERENCE]
    assert [x for x in exports if not inspect.ismodule(x) and x not in listed] == []


@each_entry
def test_a_docstring_gives_arguments_result_and_example(path):
    """The example of a class counts for the members that it uses or overrides."""
    thing = pkgutil.resolve_name(path)
    found = {thing.__name__: faults(thing)}
    for name in REFERENCE[path]:
        member = inspect.getattr_static(thing, name)
        is_shown = re.search(rf"(>>>|\.\.\.) .*(\.|def ){name}\b", thing.__doc__ or "")
        found[name] = faults(function_of(member), is_shown, not inspect.isfunction(member))
    assert {name: what for name, what in found.items() if what} == {}


@each_entry
def test_examples_run(path, tmp_path, monkeypatch):
    """Those of a class's members go on, in the order of the source, where its own left off."""
    monkeypatch.chdir(tmp_path)
    thing = pkgutil.resolve_name(path)
    members = vars(thing).values() if inspect.isclass(thing) else ()
    members = [x for x in map(function_of, members) if inspect.isfunction(x)]
    text = "\n\n".join(inspect.cleandoc(x.__doc__ or "") for x in [thing, *members])
    names = {"kg": kg, "np": np, "pd": pd, "keras": keras, "__name__": __name__}
    examples = doctest.DocTestParser().get_doctest(text, names, path, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    if runner.run(examples, out=report.append).failed:
        pytest.fail("".join(report), pytrace=False)
