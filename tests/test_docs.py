"""The examples in the README and the docs run, on a small budget."""

import re

import pytest

import keras_gen as kg
from keras_gen.cli.arguments import make_parser
from tests import zoo

import keras  # isort: skip

pytestmark = pytest.mark.once
PAGES = [zoo.ROOT / "README.md", *sorted((zoo.ROOT / "docs").glob("*.md"))]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def test_links_lead_to_a_file_and_to_its_heading():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists()
            if anchor:
                headings = re.findall(r"^#+ (.+)", target.read_text(), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
                ]


@pytest.mark.filterwarnings("ignore:Limiting")
@pytest.mark.parametrize("page", [p for p in PAGES if examples(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keras.config.set_max_epochs(1)
    try:
        exec("\n".join(examples(page, "python")), {"__name__": __name__})
    finally:
        keras.config.set_max_epochs(None)


def test_every_documented_command_and_option_exists():
    commands = next(action for action in make_parser()._actions if action.choices).choices
    lines = [
        line for page in PAGES for block in examples(page, "sh") for line in block.splitlines()
    ]
    calls = [call for line in lines for call in re.findall(r"keras-gen (\w+)([^#]*)", line)]
    assert {command for command, _ in calls} == set(commands)
    for command, rest in calls:
        for option in re.findall(r"(?<![\w-])--?[a-z-]+", rest):
            assert re.search(rf"{option}\b", commands[command].format_help())


def test_the_page_on_adding_a_model_uses_only_public_names():
    code = "\n".join(examples(zoo.ROOT / "docs" / "adding-a-model.md", "python"))
    assert (
        "keras_gen." not in code
        and "from keras_gen" not in code
        and not re.search(r"\._[a-z]", code)
    )
    assert set(re.findall(r"\bkg\.(\w+)", code)) <= set(kg.__all__)
