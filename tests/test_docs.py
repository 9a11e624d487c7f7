"""Run the Python blocks of the README and of each guide, in order."""

import re
import sys
import types
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]


def blocks(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text("utf-8"))


PAGES = [p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks(p)]
# The benchmark runs these at their full size.
SMALLER = {
    "train_size=500": "train_size=15",
    "[3e-3, 3e-2]": "[3e-2]",
    "[1e-8, 1e-7]": "[1e-7]",
    "(64,), classifier__max_iter=200": "(32,), classifier__alpha=1e-3",
    "ImageInvariance((8, 8)), r": "ImageInvariance((8, 8)), max_iter=50, r",
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    monkeypatch.chdir(tmp_path)
    for block in blocks(page):
        for full, small in SMALLER.items():
            block = block.replace(full, small)
        exec(compile(block, page.name, "exec"), vars(module))
    plt.close("all")
    if page.name == "README.md":
        assert abs(module.mean - 2**0.5 * 2500) < 3 * module.std < 1
        assert module.accuracy > 0.5 and module.codes.shape == (1797, 8)
        assert module.errors["with"] < module.errors["without"]
