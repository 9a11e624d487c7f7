"""Bad input gets an error that names its cause, and a fitted model stays as it was."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import StandardScaler
from support import KINDS, SHORT, Sine, response, small, task

from sktangent import (
    ManifoldTangentClassifier,
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    TiedAutoencoder,
    make_tangent_pipeline,
)

pytestmark = pytest.mark.filterwarnings(SHORT)
each_kind = pytest.mark.parametrize("kind", KINDS)


def assert_refused(model, X, y, message, attempt, error=ValueError):
    """Fit the model, then require that the attempt fails and changes no prediction."""
    before = response(model.fit(X, y))(X)
    with pytest.raises(error, match=message):
        attempt(model)
    assert_array_equal(response(model)(X), before)


def spoilt(array, value):
    array = array.astype(float)
    array.flat[3] = value
    return array


@each_kind
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"activation": "swish"}, "activation='swish'.*'silu', 'softmax'"),
        ({"activation": Sine}, "instance of"),
        ({"activation": ["tanh"] * 5}, "activation lists 5 entries.*'tanh'"),
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes"),
        ({"hidden_layer_sizes": (4.5,)}, "hidden_layer_sizes"),
        ({"solver": "newton"}, "solver='newton'.*'lbfgs'"),
        ({"learning_rate": 0.1}, "learning_rate=0.1.*'constant'"),
        ({"mu": -1}, "mu=-1"),
        ({"alpha": np.nan}, "alpha=nan"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"max_iter": 1.5}, "max_iter=1.5"),
        ({"validation_fraction": 1}, "validation_fraction"),
        ({"standardize": "no"}, "standardize"),
        ({"invariance": np.ones((1, 1, 3))}, "invariance must be"),
        ({"invariance": lambda X: X}, r"invariance\(X\) has shape"),
        (
            {"invariance": lambda X: X[:, None] * np.nan},
            r"invariance\(X\) contains NaN",
        ),
        (
            {"solver": "sgd", "learning_rate_init": 1e6},
            "diverged with learning_rate_init",
        ),
        ({"learning_rate_init": 1e3}, "diverged with learning_rate_init"),
    ],
)
def test_bad_parameters(kind, params, message):
    X, y, _ = task(kind)
    assert_refused(
        small(kind), X, y, message, lambda m: m.set_params(**params).fit(X * 2, y)
    )


@each_kind
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_bad_data(kind, in_pipeline):
    X, y, tangents = task(kind)
    cases = [
        ("X contains infinity", {"X": spoilt(X, np.inf)}),
        ("sample_weight has negative", {"sample_weight": spoilt(y, -1)}),
        ("sample_weight is all zero", {"sample_weight": 0 * y}),
        (r"sample_weight has shape \(5,\)", {"sample_weight": np.ones(5)}),
        ("made for other data", {"tangents": tangents}),
    ]
    if kind is TiedAutoencoder:
        cases.append(("X contains NaN", {"X": spoilt(X, np.nan)}))
    else:
        cases += [
            ("y contains NaN", {"y": spoilt(y, np.nan)}),
            ("y contains.*infinity", {"y": spoilt(y, np.inf)}),
            (r"y has shape \(5,\)", {"y": y[:5]}),
        ]
    for message, arguments in cases:
        model = (
            make_tangent_pipeline(StandardScaler(), small(kind))
            if in_pipeline
            else small(kind)
        )
        arguments = {"X": 3 * X, "y": y} | arguments
        assert_refused(model, X, y, message, lambda m, a=arguments: m.fit(**a))


def test_labels_and_losses_that_do_not_suit():
    X, labels, tangents = task(TangentMLPClassifier)
    with_targets = Tangents(X, tangents.directions, np.zeros((60, 2, 3)))
    for message, params, arguments in [
        ("only one class", {}, {"y": labels * 0}),
        ("only one class", {}, {"sample_weight": labels == 1}),
        ("y is continuous", {}, {"y": X[:, 0]}),
        ("missing labels", {}, {"y": pd.Series(["a", None] * 30)}),
        ("mixes text and numbers", {}, {"y": np.array(["a", 1] * 30, object)}),
        (r"keys \['0'\]", {"class_weight": {"0": 2}}, {}),
        (r"class_weight\[0\]=-1", {"class_weight": {0: -1}}, {}),
        (
            "'fisher' is for invariances",
            {"tangent_metric": "fisher"},
            {"tangents": with_targets},
        ),
    ]:

        def attempt(model, params=params, arguments=arguments):
            model.set_params(**params).fit(**{"X": X, "y": labels} | arguments)

        assert_refused(small(TangentMLPClassifier), X, labels, message, attempt)
    for kind in (TangentMLPRegressor, TiedAutoencoder):
        for message, params in [
            (r"log_loss.*in \[0, 1\].*'squared_error'", {"loss": "log_loss"}),
            (r"output_activation \(tanh\)", {"output_activation": "tanh"}),
            ("loss='hinge'.*'absolute_error'", {"loss": "hinge"}),
        ]:
            with pytest.raises(ValueError, match=message):
                small(kind, **params).fit(X, labels)


@each_kind
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_training_cannot_continue_on_another_network(kind, method):
    X, y, _ = task(kind)
    cases = [
        (
            r"hidden_layer_sizes changed from \[8, 3\] to \[4\]",
            {"hidden_layer_sizes": 4},
            X,
            y,
        ),
        ("activations changed", {"activation": "tanh"}, X, y),
        ("standardize changed", {"standardize": False}, X, y),
        ("X has 2 features", {}, X[:, :2], y),
    ]
    if kind is TangentMLPRegressor:
        cases.append(("number of outputs changed from 1 to 3", {}, X, X))
    if kind is TangentMLPClassifier:
        cases.append((r"labels \[3\], which are not among", {}, X, y + 1))
    for message, params, *data in cases:

        def attempt(model, params=params, data=data):
            getattr(model.set_params(**params), method)(*data)

        assert_refused(small(kind, warm_start=True), X, y, message, attempt)


@each_kind
def test_one_diverging_step_of_partial_fit_is_refused(kind):
    X, y, _ = task(kind)

    def attempt(model):
        model.set_params(solver="sgd", learning_rate_init=1e5).partial_fit(X, y)

    assert_refused(small(kind, alpha=1e-5), X, y, "diverged", attempt)


@each_kind
def test_what_memory_cannot_hold_is_refused(kind):
    X, y, _ = task(kind)

    def attempt(model):
        model.set_params(hidden_layer_sizes=(10**6, 10**6)).fit(X, y)

    assert_refused(
        small(kind), X, y, r"parameters.*about [\d,.]+ GB", attempt, MemoryError
    )


def test_a_jacobian_that_memory_cannot_hold_is_refused():
    X = np.random.default_rng(0).uniform(size=(40, 100_000))
    model = TiedAutoencoder((1,), max_iter=1).fit(X[:2])
    with pytest.raises(MemoryError, match=r"\(40, 100000, 100000\).*3,200.0 GB"):
        model.predict_jacobian(X)


class Interrupter:
    """An invariance field that acts as Ctrl-C after a few batches."""

    def __init__(self):
        self.calls = 0

    def __call__(self, X):
        self.calls += 1
        if self.calls > 3:
            raise KeyboardInterrupt
        return X[:, None]


@each_kind
@pytest.mark.parametrize("how", ["fit", "warm_start", "partial_fit"])
def test_an_interrupt_propagates_and_loses_nothing(kind, how):
    X, y, _ = task(kind)
    model = small(kind, batch_size=8).fit(X, y)
    twin = pickle.loads(pickle.dumps(model))
    model.set_params(invariance=Interrupter(), warm_start=how == "warm_start")
    with pytest.raises(KeyboardInterrupt):
        (model.partial_fit if how == "partial_fit" else model.fit)(X * 2, y)
    # The optimiser's state is intact too: both go on alike.
    for each in (model, twin):
        each.set_params(invariance=None).partial_fit(X, y)
    assert_array_equal(response(model)(X), response(twin)(X))
    assert model.loss_curve_ == twin.loss_curve_


def test_an_interrupt_passes_through_lbfgs_and_leaves_no_half_model():
    X, y, _ = task(TangentMLPRegressor)
    model = small(solver="lbfgs", invariance=Interrupter())
    X, y = np.tile(X, (20, 1)) + np.arange(1200)[:, None], np.tile(y, 20)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.filterwarnings("ignore:classifier has an invariance")
def test_composite_models_lose_nothing_to_an_interrupt():
    X, y, _ = task(TangentMLPClassifier)
    last = small(TangentMLPClassifier)
    for model, name in [
        (make_tangent_pipeline(StandardScaler(), last), "tangentmlpclassifier"),
        (ManifoldTangentClassifier(small(TiedAutoencoder), last), "classifier"),
    ]:

        def attempt(model, name=name):
            model.set_params(**{f"{name}__invariance": Interrupter()}).fit(X + 9, y)

        assert_refused(model, X, y, None, attempt, KeyboardInterrupt)
        last.set_params(invariance=None)


SHEET = "span;load;drag;d_span;d_load\n1;2;3;4;5\n2;{0};{0};{0};5\n3;4;5;6;7\n"


@pytest.mark.parametrize("cell", ["1,5", "#DIV/0!", "12%", "1 200", "3 kN"])
@pytest.mark.parametrize(
    "read",
    [
        lambda text: pd.read_csv(text, sep=";"),
        lambda text: pl.read_csv(text, separator=";"),
    ],
)
def test_a_column_that_arrives_as_text_is_named(cell, read):
    sheet = read(io.StringIO(SHEET.format(cell)))
    X, y = sheet[["span", "d_load"]], [1.0, 2.0, 3.0]
    fitted = small().fit(X, y)
    for name, attempt in [
        ("X.*'load'", lambda: small().fit(sheet[["span", "load"]], y)),
        ("X.*'load'", lambda: fitted.predict(sheet[["span", "load"]])),
        ("y.*'drag'", lambda: small().fit(X, sheet["drag"])),
        (
            "jacobian.*'d_span'",
            lambda: Tangents.from_jacobian(X, y, sheet[["d_span", "d_load"]]),
        ),
    ]:
        with pytest.raises(ValueError, match=f"{name} .such as '{cell}'"):
            attempt()


@pytest.mark.parametrize(
    ("activation", "message"), [("softmax", "sum to one"), ("silu", r"y in \[0, inf")]
)
def test_an_output_that_cannot_reach_y(activation, message):
    X, y, _ = task(TangentMLPRegressor)
    y = y / y.max() - (activation == "silu")
    with pytest.raises(ValueError, match=message):
        small(output_activation=activation).fit(X, y)


def test_mix_ups_of_arguments_name_the_one_that_was_meant():
    X, y, tangents = task(TangentMLPRegressor)
    with pytest.raises(ValueError, match="Write tangents="):
        small().fit(X, y, tangents)
    with pytest.raises(ValueError, match="as learning_rate_init"):
        small(learning_rate=0.01).fit(X, y)
    with pytest.raises(ValueError, match="Pass an instance"):
        small(invariance=Sine).fit(X, y)
    with pytest.raises(ValueError, match=r"directions\[:, None\]"):
        small(invariance=np.sin).fit(X, y)
    with pytest.warns(UserWarning, match="shape of y's Jacobian"):
        small().fit(X, np.c_[y, y], tangents=np.ones((60, 2, 3)))
    with pytest.raises(ValueError, match="unlabelled row with -1"):
        ManifoldTangentClassifier().fit(X, np.resize([0, 1, np.nan], 60))
