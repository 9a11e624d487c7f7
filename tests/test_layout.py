"""The folders show the architecture: a row imports only from the rows below it."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "sktangent"
ROWS = [
    "__init__",
    "_displays _export export _diagnostics _metrics testing "
    "_image _signal _grid _convolutional _versions _uncertainty",
    "_pipeline",
    "_surrogate _detector _manifold _semi_supervised",
    "_regressor _classifier _autoencoder _differential_pca",
    "_estimator",
    "_selection",
    "_training",
    "_model _inference",
    "_data",
    "_tangents _fingerprint _invariance",
    "_utils _migrations",
    "engine",
]
RANKS = {part: rank for rank, row in enumerate(ROWS) for part in row.split()}


def private_imports(path):
    """Return what a test file imports that is neither public nor the engine's."""
    return [
        name
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("sktangent")
        for alias in node.names
        if "._" in (name := f"{node.module}.{alias.name}") and ".engine." not in name
    ]


def imported_parts(path):
    """Yield the part of the package that each import in a file reaches."""
    folder = ["sktangent", *path.relative_to(PACKAGE).parts[:-1]]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            base = folder[: len(folder) + 1 - level] if level else []
            for alias in node.names:
                parts = ".".join(filter(None, [*base, module, alias.name])).split(".")
                if parts[0] == "sktangent":
                    yield parts[1] if parts[1:] and parts[1] in RANKS else "__init__"


@pytest.mark.parametrize("row", ROWS[1:])
def test_nothing_imports_from_above(row):
    upward = [
        (str(path.relative_to(PACKAGE)), part)
        for path in PACKAGE.rglob("*.py")
        if (own := path.relative_to(PACKAGE).with_suffix("").parts[0]) in row.split()
        for part in imported_parts(path)
        if RANKS[part] < RANKS[own]
    ]
    assert upward == []


def test_every_part_has_a_row_and_its_imports_are_seen():
    paths = [path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")]
    assert {path.with_suffix("").parts[0] for path in paths} <= RANKS.keys()
    assert {"_data", "engine"} <= set(imported_parts(PACKAGE / "_model/_fitted.py"))


def test_only_the_tests_of_the_engine_and_the_internals_import_private_names():
    paths = Path(__file__).parent.rglob("test_*.py")
    folders = {path.parent.name for path in paths if private_imports(path)}
    assert folders == {"engine", "internals"}
