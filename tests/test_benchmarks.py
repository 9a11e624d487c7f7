"""The benchmark's problems, its ratios, its verdict and its store."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from benchmarks import quick, report
from benchmarks.drawn import problems
from benchmarks.drawn.simulator import Simulator
from benchmarks.products import ROOT, Product
from benchmarks.ratios import FAILED, Ratio, over_product, worst_tenth
from benchmarks.runner import Runner
from benchmarks.suite import Results, Suite
from benchmarks.suites import FAMILIES, SUITES
from benchmarks.suites.sweeps import jumps


@pytest.mark.parametrize("function", problems.FUNCTIONS)
def test_the_derivatives_are_those_of_differences(function):
    for seed, rows in enumerate(["independent", "skewed", "decades"] * 2):
        rng, feature = np.random.default_rng(seed), [*problems.FEATURES][seed % 5]
        kinds = {"function": function, "feature": feature, "rows": rows}
        simulator = Simulator(kinds, 5, 3, 4, rng, has_paths=seed % 2)
        z, paths = (
            rng.uniform(-1, 1, (6, 5)),
            rng.integers(len(simulator.shocks), size=6),
        )
        jacobian = simulator.jacobian(z, paths)
        for j, step in enumerate(1e-6 * np.eye(5)):
            rise = simulator.values(z + step, paths) - simulator.values(z - step, paths)
            run = (simulator.raw(z + step) - simulator.raw(z - step))[:, [j]]
            assert_allclose(jacobian[..., j] * run, rise, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("is_true", [True, False])
def test_only_a_true_invariance_has_no_slope(is_true):
    rng = np.random.default_rng(0)
    kinds = {"function": "waves", "feature": "kink", "rows": "skewed"}
    simulator, z = (
        Simulator(kinds, 6, 2, 3, rng, needs_idle=True),
        rng.uniform(-1, 1, (9, 6)),
    )
    slopes = simulator.directions(z, is_true, rng) * simulator.jacobian(z, 0)
    assert (np.abs(slopes.sum(axis=2)).max() < 1e-12) == is_true


@pytest.mark.parametrize("estimator", ["surrogate", "classifier", "autoencoder"])
def test_a_seed_gives_one_problem_whose_truth_has_no_error(estimator):
    for seed in range(40):
        problem = problems.drawn(estimator, seed)
        assert_array_equal(problem.X, problems.drawn(estimator, seed).X)
        level = np.broadcast_to(problem.truth.mean(axis=0), problem.truth.shape)
        error = problem.error
        if estimator == "classifier":
            error = lambda p, own=problem: own.divergence(p, slice(None))  # noqa: E731
        assert error(problem.truth) < 0.01 and error(level) == pytest.approx(1)


def test_a_ratios_interval_is_students():
    ratios = np.random.default_rng(0).lognormal(0.1, 0.3, 30)
    expected = np.exp(stats.ttest_1samp(np.log(ratios), 0).confidence_interval(0.9))
    found = Ratio.of([*ratios, np.nan], 0.9)
    assert_allclose(found, [stats.gmean(ratios), *expected, 30])
    assert worst_tenth(ratios) == pytest.approx(stats.gmean(np.sort(ratios)[-3:]))


def results_of(ours, theirs):
    metrics = {
        (owner, "fit", "case", seed): {"spent": 1.0}
        | ({"failure": "Oops"} if error is None else {"error": error})
        for owner, errors in [("new", ours), ("old", theirs)]
        for seed, error in enumerate(errors)
    }
    suite = Suite(["case"], {"fit": None}, floor=0)
    return Results(
        "made up", suite, ["new", "old"], ["case"], range(len(ours)), metrics
    )


def test_a_failure_or_a_nan_is_a_loss_and_no_missing_pair():
    results = results_of([None, np.nan, 1, None], [1, 1, None, None])
    assert_allclose(
        over_product(results, "old", "fit"), [[FAILED, FAILED, 1 / FAILED, 1]]
    )


def test_the_quick_mode_fails_on_a_real_loss_and_seldom_by_chance():
    rng = np.random.default_rng(0)

    def fails(factor):
        ours, theirs = rng.lognormal(0, 0.15, (2, 4, 40))
        ours[0] *= factor
        families = {str(i): [results_of(ours[i], theirs[i])] for i in range(4)}
        return bool(quick.judged(families)[1])

    assert np.mean([fails(1) for _ in range(60)]) < 0.1
    assert np.mean([fails(1.2) for _ in range(20)]) > 0.9
    assert quick.judged({"a": [results_of([None, 1, 1], [1, 1, 1])]})[1]


def test_a_sweep_finds_the_cliff():
    sizes, figures = [10, 13, 18, 24], np.array([1, 1.2, 0.1, 0.3])
    assert jumps(sizes, figures, False) == (
        pytest.approx(3),
        "0.1 at 18 to 0.3 at 24",
    )
    assert jumps(sizes, figures, True)[0] == pytest.approx(12)


def test_results_are_kept_by_product_and_a_run_goes_on(tmp_path):
    name, plain = "drawn-autoencoder", Product("plain", ROOT)
    patch = "import sktangent; sktangent.TiedAutoencoder.fit = lambda *_, **__: 1 / 0"
    small = [
        s for s in range(60) if np.prod(problems.outline("autoencoder", s)[1]) < 900
    ]

    def run(seeds, *products):
        with Runner(products, folder=tmp_path, n_jobs=1) as runner:
            return runner.run(name, SUITES[name], ["autoencoder"], seeds)

    first = run(small[:1], plain)
    both = run(small[:2], plain, Product("broken", ROOT, patch))
    assert first.metrics.items() < both.metrics.items()
    assert len(next((tmp_path / "plain").iterdir()).read_text().splitlines()) == 2
    assert_allclose(over_product(both, "broken", "defaults"), 1 / FAILED)
    assert "| all | 2 |" in SUITES[name].report(both)


def test_every_family_is_in_the_quick_mode():
    for suites in FAMILIES.values():
        assert any(suite.quick for suite in suites.values())
    for suite in SUITES.values():
        assert {c.removeprefix("small ") for c in suite.quick} <= set(suite.cases)


def test_each_table_of_the_manual_is_a_suites_and_can_be_written_anew(tmp_path):
    (page := tmp_path / "page.md").write_text(report.MANUAL.read_text("utf-8"), "utf-8")
    names = report.shown()
    assert {*names} - {*SUITES} == {"libraries"}
    for name in names:
        report.write(name, f"Figures of {name}.", page)
    text = page.read_text("utf-8")
    assert all(text.count(f"Figures of {name}.") == 1 for name in names)
