"""The surrogate's error bars beside an exact Gaussian process's, and their targets."""

import numpy as np
from awkward import ROUGH, buffet_noise
from cases import CASES
from exact_process import exact_process
from report import SEEDS, in_parallel, mean_ratio, saved, table
from surrogates import bar_scores, default_fit, surrogate

from sktangent import Tangents, TangentSurrogate

ALL = CASES | ROUGH
# Past this many observations, the exact process takes minutes for each draw.
PEER_SIZE = 1100


@saved
def process_bars(name, seed):
    """Return the error, coverage and interval score of the kernel that scores best."""
    draw = ALL[name].draw(seed)
    if draw.X.size + len(draw.X) > PEER_SIZE:
        return [np.nan] * 3
    (X, y, dy, X_test), y_mean, y_std = draw.standardized()
    found = []
    for mean, std in exact_process(X, y, dy, X_test[:1000], return_std=True):
        errors = (mean * y_std + y_mean - draw.y_test[:1000]) / draw.y_test.std(axis=0)
        _, inside, score, _ = bar_scores(errors, std * y_std / draw.y_test.std(axis=0))
        found.append([np.sqrt(np.mean(errors**2, axis=0)).mean(), inside, score])
    return min(found, key=lambda figures: figures[2])


def error_bars():
    ours = in_parallel(surrogate, ALL, SEEDS)
    found = {key: np.vectorize(lambda a, k=key: a[k])(ours) for key in ours[0, 0]}
    peer = in_parallel(process_bars, ALL, SEEDS[:1])[:, 0]
    over_peer = found["score"][:, 0] / peer[:, 2]
    half, inside, slopes = (found[key].mean(1) for key in ("half", "inside", "slopes"))
    over_best = mean_ratio(found["score"].T, found["best score"].T)
    expected = np.median(found["expected"], axis=1)
    error, seconds = (np.median(found[key], axis=1) for key in ("error", "seconds"))
    columns = half, inside, slopes, over_best, expected, peer[:, 1], over_peer
    header = ["Case", "Inside 50%", "Inside 95%", "Partials inside 95%"]
    header += ["Score over the best factor's", "Expected over true error"]
    header += ["GP: inside 95%", "Score over the GP's", "Error", "GP: error", "Seconds"]
    rows = zip(ALL, *columns, error, peer[:, 0], seconds, strict=True)
    table("Error bars", header, list(rows))
    is_silent = (found["expected"] < 0.25) & ~found["warned"]
    rows = [
        ["Inside the 50% interval, median", np.median(half), "40–65"],
        ["Inside the 95% interval, mean", inside.mean(), "92–98"],
        ["The same for partials", slopes.mean(), "92–98"],
        [
            "Cases under 85%, values or partials",
            np.sum(np.fmin(inside, slopes) < 85),
            "0",
        ],
        ["Score over the best factor's", mean_ratio(over_best, 1), "1.2"],
        ["Score over the GP's", mean_ratio(over_peer[over_peer > 0], 1), "0.35"],
        ["Expected within 2 ×, %", 100 * np.mean(np.abs(np.log2(expected)) < 1), "80"],
        ["Draws that expect under 0.25 in silence", is_silent.sum(), "0"],
    ]
    table("Error bars: targets", ["Measure", "Found", "Target"], rows)


@saved
def local_bars(name, seed):
    """Return the % inside the 95% interval near a kink, or in two thirds of a box."""
    draw = ROUGH[name].draw(seed)
    X, model = draw.X_test, default_fit(TangentSurrogate, draw, seed)[0]
    mean, std = model.predict(X, return_std=True)
    if name == "contact":
        is_inside = np.abs(mean - draw.y_test) < 1.96 * std
        return [100 * is_inside[np.abs(X[:, 0] / X[:, 1] - X[:, 2]) < 0.05].mean()] * 2
    noise = buffet_noise(X) * np.random.default_rng(seed).standard_normal(mean.shape)
    reach = 1.96 * np.hypot(std, model.predict_noise(X))
    is_inside = np.abs(mean - draw.y_test - noise) < reach
    return [100 * is_inside[part].mean() for part in (X[:, 0] < 1 / 3, X[:, 0] > 2 / 3)]


@saved
def warm_over_cold(job, seed):
    """Return the error of a warm refit over a cold one's, after four new runs."""
    name, kind = job
    draw, rng = CASES[name].draw(seed), np.random.default_rng(seed)
    order = np.argsort(draw.X[:, 0]) if kind == "far" else np.arange(len(draw.X))
    X, y, dy = draw.X[order], draw.y[order], draw.dy[order]
    if kind == "wild":
        y[-1] += 30 * y.std()
    if kind == "noisy":
        y[-4:] += 0.1 * y.std() * rng.standard_normal(y[-4:].shape)
    tangents, errors = Tangents.from_jacobian(X, y, dy), []
    model = TangentSurrogate(random_state=seed).fit(
        X[:-4], y[:-4], tangents=tangents[:-4]
    )
    for is_warm in (True, False):
        model.set_params(warm_start=is_warm).fit(X, y, tangents=tangents)
        errors.append(draw.error(model.predict(draw.X_test)))
    return errors[0] / errors[1]


def local():
    kink, noise = in_parallel(local_bars, ["contact", "buffet"], range(5))
    rows = [
        [title, column.min(), column.mean(), column.max(), target]
        for title, column, target in [
            ("Within 0.05 of the kink of contact", kink[:, 0], "85"),
            ("New runs of buffet, the quiet third", noise[:, 0], "88–99"),
            ("The loud third", noise[:, 1], "88–99"),
        ]
    ]
    table(
        "Inside the 95% interval, %", ["Rows", "Least", "Mean", "Most", "Target"], rows
    )
    names, kinds = (
        ["branin", "franke", "epidemic"],
        ["ordinary", "wild", "noisy", "far"],
    )
    jobs = [(name, kind) for kind in kinds for name in names]
    ratios = in_parallel(warm_over_cold, jobs, range(5)).reshape(len(kinds), -1)
    rows = zip(kinds, mean_ratio(ratios.T, 1), ratios.max(axis=1), strict=True)
    title = "A warm refit's error over a cold one's. Target: 1.5"
    table(title, ["New runs", "Geometric mean", "Worst"], list(rows))
