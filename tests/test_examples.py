"""Run each example with the constants at its top made small."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from support import SHORT

FOLDER = Path(__file__).parents[1] / "examples"


def improves(found):
    first, *_, last = found["errors"].values()
    return last < first


# The smaller constants, and what must still be true of the example's variables.
EXAMPLES = {
    "airfoil_search": (
        {"N_RUNS": 15, "RATES": [3e-2]},
        lambda found: improves(found) and found["search"].best_params_["mu"] > 0,
    ),
    "airfoil_design": (
        {"N_RUNS": 60},
        lambda found: found["best"].success and found["best"].fun < found["drag"](0)[0],
    ),
    "option_prices": (
        {"N_PATHS": 500},
        lambda found: (
            found["errors"]["payoffs and deltas"][1] < 0.08 and min(found["least"]) >= 0
        ),
    ),
    "random_medium": ({"N_RUNS": 12, "SIDE": 12}, improves),
    "field": (
        {"SIDE": 9, "N_RUNS": 15},
        lambda found: found["error"].max() < 0.2 * found["mean"].max(),
    ),
    "molecule": (
        {"N_POSES": 8, "N_MEMBERS": 2},
        lambda found: found["errors"]["With symmetry"] < found["errors"]["No symmetry"],
    ),
    "pareto": (
        {"N_BATCHES": 1, "N_MEMBERS": 2},
        lambda found: found["front"].index.max() >= 12,
    ),
    "reliability": (
        {"N_BATCHES": 1, "N_MEMBERS": 1},
        lambda found: 0.1 < found["estimates"][-1] / found["truth"] < 10,
    ),
    "distillation": (
        {"N_ROWS": 30, "SETTINGS": {"alpha": 1e-4, "mu": 1, "solver": "adam"}},
        improves,
    ),
    "raw_table": ({"N_ROWS": 400}, lambda found: 0.8 < found["inside"] < 0.97),
    "error_bars": ({"N_MEMBERS": 2}, improves),
    "design_loop": (
        {"N_STEPS": 4, "N_MEMBERS": 2},
        lambda found: found["best"]["mass"] < 1.02 * 4.416,
    ),
    "openmdao": (
        {"N_RUNS": 8, "N_MEMBERS": 1},
        lambda found: (
            found["result"].success
            and abs(found["true"] / found["promised"] - 1).max() < 0.01
        ),
    ),
    "basket_greeks": (
        {"N_PATHS": 200},
        lambda found: (
            found["errors"]["risk factor"][1] < 0.1
            and found["errors"]["risk factor"][2] < 0.3
        ),
    ),
    "tangent_prop": (
        {"N_LABELS": 30, "SETTINGS": {"alpha": 1e-3, "max_iter": 100}},
        improves,
    ),
    "signals": ({"N_LABELS": [20], "N_DRAWS": 1}, improves),
    "manifold_tangents": (
        {
            "N_ROWS": 300,
            "N_LABELS": 100,
            "SETTINGS": {
                "autoencoder__hidden_layer_sizes": (100,),
                "autoencoder__max_iter": 60,
                "classifier__alpha": 1e-3,
                "classifier__max_iter": 30,
            },
        },
        lambda found: found["model"].score(found["X_test"], found["y_test"]) > 0.7,
    ),
    "anomalies": (
        {"N_ROWS": 500},
        lambda found: improves(found) and found["auc"] > 0.7,
    ),
    "autoencoder": ({"N_ROWS": 300}, improves),
    "convolution": (
        {"N_LABELS": 100, "MAX_ITER": 60},
        lambda found: max(found["errors"].values()) < 25,
    ),
    "dask_search": (
        {"N_RUNS": 25, "MAX_ITER": 30},
        lambda found: found["search"].best_score_ > 0.8,
    ),
}


def test_every_example_is_listed():
    assert {path.stem for path in FOLDER.glob("*.py")} == {
        f"plot_{n}" for n in EXAMPLES
    }


@pytest.mark.filterwarnings(SHORT)
@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, tmp_path, monkeypatch):
    constants, holds = EXAMPLES[name]
    source = (FOLDER / f"plot_{name}.py").read_text("utf-8")
    for key, value in constants.items():
        source, count = re.subn(f"(?m)^{key} = .*", f"{key} = {value!r}", source)
        assert count == 1
    (tmp_path / "example.py").write_text(source, "utf-8")
    monkeypatch.setattr(plt, "show", lambda: None)
    found = runpy.run_path(str(tmp_path / "example.py"), run_name="__main__")
    assert holds(found)
    assert plt.gcf().axes
    plt.close("all")
