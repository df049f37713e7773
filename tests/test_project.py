"""Rules of the project that no linter checks."""

import ast
import inspect
from collections import defaultdict

import pytest

import datamodules
from datamodules.core import BaseDataModule
from tests.support.processes import ROOT

FAMILIES = "vision", "audio", "text", "science", "graphs", "generic"


def private_names(source):
    nodes = list(ast.walk(ast.parse(source)))
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.alias)}
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


def test_no_family_uses_a_private_name_of_the_base():
    ours = [kind for kind in BaseDataModule.__mro__ if kind.__module__.startswith(datamodules.__name__)]
    private = set().union(*(private_names(inspect.getsource(kind)) for kind in ours))
    assert "_splitter" in private
    files = [path for family in FAMILIES for path in (ROOT / "datamodules" / family).rglob("*.py")]
    used = {path.name: private & private_names(path.read_text(encoding="utf-8")) for path in files}
    assert not {name: names for name, names in used.items() if names}


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for path in (ROOT / "datamodules").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(str(path.relative_to(ROOT)))
    assert "BaseDataModule" in places
    assert not {name: paths for name, paths in places.items() if len(paths) > 1}


@pytest.mark.parametrize(
    ("strict", "outcomes"), [("", {"skipped": 3}), ("1", {"skipped": 1, "failed": 1, "errors": 1})]
)
def test_ci_fails_on_any_skip_but_for_a_missing_gpu(pytester, monkeypatch, strict, outcomes):
    monkeypatch.setenv("DATAMODULES_NO_SKIPS", strict)
    pytester.makepyfile(
        test_absent="import pytest; pytest.importorskip('no_such_package')",
        test_two="""
            import pytest
            def test_data(): pytest.skip("no data")
            def test_gpu(): pytest.skip("needs a GPU")
        """,
    )
    result = pytester.runpytest("-p", "tests.support.skips", "--continue-on-collection-errors")
    result.assert_outcomes(**outcomes)
