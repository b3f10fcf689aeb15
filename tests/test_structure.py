"""The source tree's rules: import direction, folder sizes, unique class names, true docs."""

import ast
import re
from collections import Counter, defaultdict
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from itertools import pairwise
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "kernels": set(),
    "configs": set(),
    "networks": {"kernels"},
    "engine": {"kernels"},
    "web_demo": {"engine", "kernels"},
    "trainers": {"configs", "engine", "kernels", "networks"},
    "testing": {"engine", "kernels", "networks", "trainers", "web_demo"},
    "benchmarks": {"engine", "kernels", "networks", "testing", "trainers", "web_demo"},
    "cli": {"benchmarks", "engine", "kernels", "testing", "trainers", "web_demo"},
}
SOURCES = [path for package in MAY_IMPORT for path in (ROOT / package).rglob("*.py")]


@cache
def nodes_in(path):
    return list(ast.walk(ast.parse(path.read_bytes())))


def imports_of(path):
    """The project's modules that a file imports anywhere, in functions too, as tuples of names."""
    package = ".".join(("lipflap", *path.relative_to(ROOT).parent.parts))
    for node in nodes_in(path):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for top, *parts in (name.split(".") for name in names):
            target = ROOT.joinpath(*parts)
            if top == "lipflap" and parts:
                is_module = target.is_dir() or target.with_suffix(".py").exists()
                yield tuple(parts if is_module else parts[:-1])


def test_every_package_is_in_the_table():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(MAY_IMPORT)


def test_packages_import_only_those_below_them():
    wrong = [
        (str(path), module[0])
        for path in SOURCES
        for package in path.relative_to(ROOT).parts[:1]
        for module in imports_of(path)
        if module[0] not in {package, *MAY_IMPORT[package]}
    ]
    assert not wrong


def test_no_modules_or_folders_import_each_other():
    graph = defaultdict(set)  # between the siblings at which two modules' paths part
    for path in SOURCES:
        importer = path.relative_to(ROOT).with_suffix("").parts
        for module in imports_of(path):
            for depth, (ours, theirs) in enumerate(zip(importer, module, strict=False), 1):
                if ours != theirs:
                    graph["/".join(importer[:depth])].add("/".join(module[:depth]))
                    break
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        pytest.fail(", ".join(f"{b} imports {a}" for a, b in pairwise(error.args[1])))


def test_only_the_benchmarks_own_tests_import_them():
    tests = [path for path in (ROOT / "tests").rglob("*.py") if path.parent.name != "benchmarks"]
    assert not [str(p) for p in tests if any(m[0] == "benchmarks" for m in imports_of(p))]


def test_no_folder_has_over_twenty_modules():
    counts = Counter(str(path.parent) for path in SOURCES if path.name != "__init__.py")
    assert not {folder: count for folder, count in counts.items() if count > 20}


def test_each_public_class_name_is_defined_once():
    counts = Counter(
        node.name for path in SOURCES for node in nodes_in(path) if isinstance(node, ast.ClassDef)
    )
    assert not [name for name, count in counts.items() if count > 1 and not name.startswith("_")]


def test_the_source_files_that_the_docs_name_exist():
    pattern = re.compile(rf"`((?:{'|'.join(MAY_IMPORT)}|tests|client)/[\w/.-]*)`")
    missing = [
        (page.name, name)
        for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
        for name in pattern.findall(page.read_text(encoding="utf-8"))
        if not (ROOT / name).exists()
    ]
    assert not missing
