"""Imports point down only."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "pymc_mgp"
LAYERS = [
    "_version",
    "core",
    "model",
    "predictors",
    "functionals",
    "engines",
    "diagnostics",
    "plots",
]


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_a_layer_imports_only_from_those_below(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("pymc_mgp"):
                assert node.module.partition(".")[2].partition(".")[0] in allowed, path
