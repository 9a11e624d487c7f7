"""Large tables as they come, and their quantiles."""

import contextlib
import io
from functools import partial

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.metrics import log_loss, mean_pinball_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

import sktangent as st

from ..fixed import real_tables
from ..fixed.raw_tables import TABLES, split
from ..suite import Suite
from .metrics import timed

LEVELS = [0.05, 0.5, 0.95]


def measured(make, name, seed):
    """Return the figures of the best of some models, by the test rows."""
    (X, y, X_test, y_test), found = split(name, seed), []
    for model in make(has_classes := TABLES[name].has_classes, X, seed):
        seconds = timed(model.fit, X, y)
        if has_classes:
            error = log_loss(y_test, model.predict_proba(X_test))
        else:
            error = (
                root_mean_squared_error(y_test, model.predict(X_test)) / y_test.std()
            )
        found.append({"error": error, "seconds": seconds})
    return min(found, key=lambda figures: figures["error"])


def _boosted(model, X, target_type="auto"):
    """Boosting refuses over 255 levels, and its manual advises this encoder then."""
    frame = X.select_dtypes("category") if hasattr(X, "iloc") else []
    if not (many := [name for name in frame if frame[name].nunique() > 255]):
        return model
    encoder = TargetEncoder(target_type=target_type, random_state=0)
    steps = make_column_transformer((encoder, many), remainder="passthrough")
    return make_pipeline(steps.set_output(transform="pandas"), model)


def boosting(has_classes, X, seed):
    kind = (
        HistGradientBoostingClassifier if has_classes else HistGradientBoostingRegressor
    )
    for options in {}, {"max_iter": 1000, "early_stopping": True}:
        model = kind(random_state=seed, **options)
        yield _boosted(model, X, "auto" if has_classes else "continuous")


def real_mlp(has_classes, X, seed):
    """RealMLP refuses NaN among numbers, so it gets medians and indicators."""
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    numbers = X.select_dtypes("number")
    gapped = numbers.columns[numbers.isna().any()]

    def filled(rows):
        gaps = rows[gapped].isna().astype(float).add_suffix(" is missing")
        return rows.fillna(numbers.median()).join(gaps)

    options = {"device": "cpu", "n_threads": 1, "random_state": seed}
    with contextlib.redirect_stderr(io.StringIO()):
        if has_classes:  # Its defaults aim at the accuracy, not at the log loss.
            options |= {"val_metric_name": "cross_entropy", "use_ls": False}
        kind = RealMLP_TD_Classifier if has_classes else RealMLP_TD_Regressor
        yield make_pipeline(FunctionTransformer(filled), kind(**options))


def default(has_classes, X, seed):
    kind = st.TangentMLPClassifier if has_classes else st.TangentMLPRegressor
    return [kind(random_state=seed)]


def pinball(predict, name, seed):
    """Return the pinball loss over y's deviation, and the 90% interval's share."""
    X, y, X_test, y_test = (split if name in TABLES else real_tables.split)(name, seed)
    found = []
    for columns in predict(X, y, X_test, seed):
        pairs = zip(columns.T, LEVELS, strict=True)
        loss = np.mean([mean_pinball_loss(y_test, q, alpha=a) for q, a in pairs])
        inside = np.mean((columns[:, 0] <= y_test) & (y_test <= columns[:, -1]))
        found.append({"pinball loss": loss / y_test.std(), "inside": inside})
    return min(found, key=lambda figures: figures["pinball loss"])


def boosted_quantiles(X, y, X_test, seed):
    for options in {}, {"max_iter": 1000, "early_stopping": True}:
        kind = partial(HistGradientBoostingRegressor, "quantile", random_state=seed)
        models = [
            _boosted(kind(quantile=a, **options), X, "continuous") for a in LEVELS
        ]
        yield np.column_stack([model.fit(X, y).predict(X_test) for model in models])


def quantiles(X, y, X_test, seed):
    model = st.TangentMLPRegressor(loss="quantile", quantile=LEVELS, random_state=seed)
    return [model.fit(X, y).predict(X_test)]


SMALL = ["Hitters", "Auto", "concrete", "diabetes", "Salaries*", "airquality*"]
SUITES = {
    "raw-tables": Suite(
        list(TABLES),
        {"Network": partial(measured, default)},
        {
            "Boosting": partial(measured, boosting),
            "RealMLP": partial(measured, real_mlp),
        },
        n_seeds=1,
    ),
    "quantiles": Suite(
        SMALL + [name for name, table in TABLES.items() if not table.has_classes],
        {"Regressor": partial(pinball, quantiles)},
        {"Boosting": partial(pinball, boosted_quantiles)},
        loss="pinball loss",
        n_seeds=1,
    ),
}
