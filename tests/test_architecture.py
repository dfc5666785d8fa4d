"""The tree keeps the shape that docs/architecture.md gives it, and the API docs are whole."""

import re
from graphlib import TopologicalSorter

import grimp
import pytest

import tiny
import workbench

API = (tiny.ROOT / "docs/api.md").read_text()


def test_no_modules_import_each_other_in_a_cycle():
    graph = grimp.build_graph("workbench", "workbench_plugins", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_the_core_has_few_packages():
    assert len([*(tiny.ROOT / "workbench").glob("[!_]*/__init__.py")]) <= 15
    assert not [*(tiny.ROOT / "workbench").glob("[!_]*.py")]


def test_the_architecture_page_names_files_that_exist():
    page = (tiny.ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`(\w+/\w+\.py)`", page)
    assert paths
    assert [
        p for p in paths if not any((tiny.ROOT / top / p).exists() for top in ("", "workbench"))
    ] == []


def test_every_export_exists_and_is_documented():
    assert sorted(workbench.__all__) == sorted(n for ns in workbench._EXPORTS.values() for n in ns)
    assert all(getattr(workbench, name) is not None for name in workbench.__all__)
    assert [name for name in workbench.__all__ if not re.search(rf"`@?[^`]*\b{name}\b", API)] == []


@pytest.mark.parametrize("name", ["Subject", "Vocabulary", "Context", "Target", "Trainer"])
def test_documented_members_exist(name):
    title = "Transplant" if name == "Target" else name
    section = API.split(f"## `{title}`")[1].split("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.M))
    members = set(re.findall(r"`(\w+)[^`]*`", first_cells)) - {name}
    cls = getattr(workbench, name)
    assigned = getattr(cls.__init__, "__code__", None).co_names
    assert members
    assert members - {*dir(cls), *cls.__annotations__, *assigned} == set()
