"""Python and JSON blocks that need no provider."""

import ast
from importlib import import_module

import pytest
from tests.docs.offline.sitecustomize import confine
from tests.docs.pages import PAGES, ROOT, blocks, name
from tests.test_scenarios import check


def program(page):
    return [block for block in blocks("python", [page]) if not block.is_host]


def run(page):
    names = {"__name__": "__main__"}
    for block in program(page):
        exec(block.compiled(), names)
    return names


@pytest.fixture(autouse=True)
def _offline_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    confine(monkeypatch.setattr)


@pytest.mark.parametrize("page", list(filter(program, PAGES)), ids=name)
def test_a_pages_blocks_run_as_one_program(page):
    run(page)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if any("def test_" in b.text for b in program(p))], ids=name
)
def test_the_tests_that_a_page_defines_pass(page):
    for test in [value for key, value in run(page).items() if key.startswith("test_")]:
        test()


@pytest.mark.parametrize("block", blocks('python title="sketch"'), ids=str)
def test_a_sketch_compiles_and_imports_what_exists(block):
    block.compiled()
    for node in ast.walk(ast.parse(block.text)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("botpost"):
            exec(ast.unparse(node), {})
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "botpost":
            assert hasattr(import_module("botpost"), node.attr)


def test_no_other_python_block_escapes():
    """tests/testing/test_plugin.py runs these three."""
    rest = blocks(r'(?i:py)(?!thon$|thon title="sketch"$).*')
    assert [(block.page, block.info) for block in rest] == [
        (ROOT / "docs/testing.md", f'python title="{file}"')
        for file in ("conftest.py", "test_bot.py", "test_policy.py")
    ]


@pytest.mark.parametrize("block", [b for b in blocks("jsonl?") if '"do"' in b.text], ids=str)
def test_a_scenario_replays(block, tmp_path, new_store):
    path = tmp_path / "scenario.jsonl"
    path.write_text(block.text, encoding="utf-8")
    check(path, new_store)
