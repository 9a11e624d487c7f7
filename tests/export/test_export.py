"""The exports, run in ONNX Runtime and through the C compiler, against the model."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from exported import compiled, run_c, run_onnx
from numpy.testing import assert_allclose
from sklearn import preprocessing
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from support import (
    KINDS,
    SHORT,
    RolledTranspose,
    Sine,
    numerical_jacobian,
    response,
    small,
    surface,
    task,
)

from sktangent import (
    DifferentialPCA,
    ManifoldTangentClassifier,
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    TangentSurrogate,
    TiedAutoencoder,
    make_tangent_pipeline,
)
from sktangent.engine import Affine, Reshape, SiLU, Softmax, Tanh, Tied
from sktangent.export import to_c, to_onnx

pytestmark = pytest.mark.filterwarnings(SHORT)
EXPORTS = [to_onnx, to_c]
X, y, _ = surface()


def near_and_far(X):
    """Return training rows, and rows up to 10,000 deviations away from them."""
    distances = np.repeat([0, 1, 10, 1e4], 4)[:, None]
    noise = np.random.default_rng(0).normal(size=(16, X.shape[1]))
    return np.resize(X, noise.shape) + distances * X.std(axis=0) * noise


def assert_close(found, expected, tolerance):
    """Compare each row, against the larger of its own size and a near row's."""
    assert found.shape == expected.shape
    sizes = np.abs(expected) + np.abs(expected[:4]).max(axis=0)
    np.testing.assert_array_less(np.abs(found - expected), tolerance * sizes + 1e-300)


def assert_exported(model, X=X, tolerance=1e-11, level="-O0"):
    rows = near_and_far(X)
    expected = response(model)(rows), model.predict_jacobian(rows)
    in_onnx = run_onnx(to_onnx(model, jacobian=True), rows)
    in_c = run_c(compiled(to_c(model), level=level), rows, expected[0][0].size)
    for ours, first, second in zip(expected, in_onnx, in_c, strict=True):
        assert_close(first, ours, tolerance)
        assert_close(second.reshape(ours.shape), ours, tolerance)


@pytest.mark.parametrize(
    "name", ["identity", "logistic", "relu", "silu", "softmax", "softplus", "tanh"]
)
def test_each_activation_inside_and_at_the_output(name):
    shares = np.column_stack([y, y.max() - y]) / y.max()
    assert_exported(small(activation=name, output_activation=name).fit(X, shares))


@pytest.mark.parametrize("shape", [(), (1,), (5,)])
def test_outputs_have_the_shapes_of_the_predictions(shape):
    values = np.multiply.outer(y, np.random.default_rng(0).normal(size=shape)) + 1e3
    model = small().fit(X, values)
    assert_exported(model, level="-O2")
    (alone,) = run_onnx(to_onnx(model), X[:1])
    np.testing.assert_allclose(alone, model.predict(X[:1]), rtol=1e-13)


@pytest.mark.parametrize(
    "labels",
    [y > 2.5, np.digitize(y, [2, 3, 4]), np.column_stack([y > 2, y > 3]).astype(int)],
    ids=["binary", "multiclass", "multilabel"],
)
def test_classifier(labels):
    assert_exported(small(TangentMLPClassifier).fit(X, labels))


def test_small_probabilities_keep_their_digits():
    model = small(TangentMLPClassifier).fit(X, y > 2.5)
    model.intercepts_[-1] += 100
    expected = model.predict_proba(X)
    for found in run_onnx(to_onnx(model), X), run_c(compiled(to_c(model)), X, 2):
        np.testing.assert_allclose(found[0], expected, rtol=1e-12)


@pytest.mark.parametrize(
    "params", [{}, {"tying": RolledTranspose()}, {"loss": "log_loss"}], ids="-".join
)
def test_autoencoder(params):
    rows = X / X.max(axis=0)
    assert_exported(small(TiedAutoencoder, alpha=1e-5, **params).fit(rows), rows)


def test_counts():
    assert_exported(small(loss="poisson").fit(X, np.round(y)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_float32_fit_is_exported_in_double_precision(kind):
    rows = X.astype(np.float32)
    model = small(kind, alpha=1e-5).fit(rows, task(kind)[1].astype(np.float32))
    assert model.coefs_[0].dtype == np.float32
    assert_exported(model)


@pytest.mark.parametrize("factor", [1 + 3e-8, 1e-50])
def test_one_feature_and_one_output_keep_their_digits(factor):
    """ONNX Runtime's optimiser reads lone numbers as float32."""
    model = small(hidden_layer_sizes=(1,), activation="identity").fit(X[:, :1], y)
    model.input_scale_[:], model.output_scale_[:] = 0.1, factor
    model.output_offset_[:] = factor
    assert_exported(model, X[:, :1], tolerance=1e-14)


def test_input_layers():
    class Wide(Affine):
        def initial_parameters(self, input_shape, rng):
            return [2 * a for a in super().initial_parameters(input_shape, rng)]

    layers = [Wide(6), Reshape((2, 3)), Tanh(), Reshape((6,)), Tied(3, 0), SiLU()]
    rows = X / X.std(axis=0)
    assert_exported(small(input_layers=layers).fit(rows, y), rows)


@pytest.mark.parametrize("m", [1, 2])
def test_surrogate(m):
    rows = np.random.default_rng(0).uniform(1, 3, (12, 3 - m))
    values = np.exp(rows.sum(axis=1, keepdims=True) * [1, -1][:m])
    jacobian = (values * [1, -1][:m])[:, :, None].repeat(3 - m, axis=2)
    values, jacobian = values.squeeze(), jacobian[:, 0] if m == 1 else jacobian
    model = TangentSurrogate(2, hidden_layer_sizes=(6,), random_state=0)
    model.fit(rows, values, tangents=Tangents.from_jacobian(rows, values, jacobian))
    # A process on exact data has large coefficients, which cancel.
    assert_exported(model, rows, tolerance=1e-7)


@pytest.mark.parametrize("m", [1, 4], ids=["reverse", "forward"])
def test_a_surrogate_with_categories(m):
    a, codes = np.linspace(0, 1, 12), np.arange(12) % 3
    sizes, names = np.arange(12) // 6 * 3 + 2, np.array(["alu", "steel", "ti"])
    frame = pd.DataFrame({"kind": names[codes], "a": a, "size": sizes})
    model = TangentSurrogate(1, categorical_features=["kind", "size"], random_state=0)
    model.fit(frame, np.outer(a * sizes + codes, np.arange(1, m + 1)))
    rows = np.r_[np.c_[codes, a, sizes], [[0, 0.5, 3]]]
    graph, source = to_onnx(model, jacobian=True), to_c(model)
    assert 'x[0] = 1.0 stands for "steel"' in source
    assert '"ti": 2.0' in {p.key: p.value for p in graph.metadata_props}["categories"]
    for values, slopes in (run_onnx(graph, rows), run_c(compiled(source), rows, m)):
        np.testing.assert_allclose(values[:-1], model.predict(frame), atol=1e-6)
        np.testing.assert_allclose(
            slopes[:-1], model.predict_jacobian(frame), atol=1e-6
        )
        assert np.isnan(values[-1]).all()


@pytest.mark.filterwarnings("ignore:The data clearly contradict")
def test_constrained_models():
    known = {"monotonic_cst": [1, 0, 1], "convex_cst": [0, 0, 1]}
    assert_exported(small(**known).fit(X, y))
    model = TangentSurrogate(1, hidden_layer_sizes=(4,), random_state=0, **known)
    assert_exported(
        model.set_params(output_bounds=(2, None)).fit(X[:8], y[:8]), X, 1e-6
    )


@pytest.mark.parametrize(("d", "m"), [(130, 2), (2, 70)])
def test_a_surrogate_of_many_inputs_or_outputs(d, m):
    rng = np.random.default_rng(0)
    rows, axes = rng.uniform(1, 2, (8, d)), rng.uniform(size=(d, m)) / d
    values = np.exp(rows**2 @ axes)
    jacobian = 2 * rows[:, None] * axes.T * values[..., None]
    model = TangentSurrogate(2, random_state=0)
    model.fit(rows, values, tangents=Tangents.from_jacobian(rows, values, jacobian))
    assert_exported(model, rows, tolerance=1e-6)


def test_a_pipeline_of_affine_steps():
    model = make_tangent_pipeline(
        preprocessing.RobustScaler(),
        preprocessing.StandardScaler(with_mean=False),
        "passthrough",
        make_pipeline(preprocessing.MinMaxScaler((1, 3)), preprocessing.MaxAbsScaler()),
        preprocessing.RobustScaler(with_centering=False, with_scaling=False),
        preprocessing.StandardScaler(with_std=False),
        PCA(2, whiten=True),
        small(),
    )
    assert_exported(model.fit(X, y))


def test_a_plain_pipeline_with_differential_pca():
    pca = DifferentialPCA(2).fit(X, tangents=task(TangentMLPRegressor)[2])
    model = make_pipeline(pca, small().fit(pca.transform(X), y))
    values, jacobian = run_onnx(to_onnx(model, jacobian=True), X)
    np.testing.assert_allclose(values, model.predict(X), rtol=1e-12)
    expected = numerical_jacobian(model.predict, X)
    np.testing.assert_allclose(jacobian, expected, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("activation", ["relu", "silu", "tanh"])
def test_nan_gives_nan(activation):
    model, row = small(activation=activation).fit(X, y), [[1, np.nan, 0.01]]
    in_onnx = run_onnx(to_onnx(model, jacobian=True), row)
    for found in (*in_onnx, *run_c(compiled(to_c(model)), row, 1)):
        assert np.isnan(found).all()


def test_the_outputs_keep_their_names():
    model = small().fit(X, pd.DataFrame({"lift */": y, "drag": -y}))
    said = {entry.key: entry.value for entry in to_onnx(model).metadata_props}
    assert json.loads(said["output_names"]) == ["lift */", "drag"]
    assert 'y[1] is "drag"' in to_c(model)
    compiled(to_c(model))


def test_a_surrogate_of_a_logarithm():
    rows = np.c_[np.geomspace(1e-4, 100, 20), np.cos(np.arange(20))]
    model = TangentSurrogate(1, hidden_layer_sizes=(4,), random_state=0)
    assert (
        model.fit(rows, np.log(rows[:, 0]) + rows[:, 1])._predictor.logarithms.floors[0]
        > 0
    )
    assert_exported(model, rows, tolerance=1e-8)


def test_c_is_reentrant_and_holds_each_matrix_once():
    rows = np.random.default_rng(0).normal(size=(20, 100))
    model = small(TiedAutoencoder, hidden_layer_sizes=(50, 4)).fit(rows)
    source = to_c(model)
    assert source == to_c(model)
    assert source.count(repr(float(model.coefs_[0][0, 0]))) == 1
    assert not re.search("static (?!const)", source)
    run = partial(run_c, compiled(source), m=100)
    with ThreadPoolExecutor(4) as pool:
        found = [jacobian for _, jacobian in pool.map(run, np.split(rows, 4))]
    np.testing.assert_allclose(
        np.vstack(found), model.predict_jacobian(rows), atol=1e-13
    )


def test_names_and_labels_stay_text():
    names = ["a */ int b; /*", 'm/s\n#error "no"\\', "é\u202e\0 ??/"]
    labels = np.where(y > 2.5, "*\\\n/", "%s {0} ???/")
    model = small(TangentMLPClassifier).fit(pd.DataFrame(X, columns=names), labels)
    source = to_c(model, name="stress_2")
    found, _ = run_c(compiled(source, "stress_2"), X, 2)
    np.testing.assert_allclose(found, model.predict_proba(pd.DataFrame(X, None, names)))
    shown = re.findall(r'(?m)^ \*   [xy]\[\d\] is [a-z ]*(".*")$', source)
    assert list(map(json.loads, shown)) == [*names, *model.classes_]
    metadata = {p.key: json.loads(p.value) for p in to_onnx(model).metadata_props}
    assert metadata["feature_names"] == names
    assert metadata["classes"] == list(model.classes_)


@pytest.fixture(scope="module")
def regressor():
    return TangentMLPRegressor((2,), solver="adam", max_iter=1).fit(X, y)


@pytest.mark.parametrize(
    "name",
    [
        *["", "2d", "a b", "f\n", "é", "f(void); void g", "_Bool", None, b"model"],
        *["double", "main", "exp", "tanhf", "y1", "gamma", "NAN", "printf", "free"],
    ],
)
def test_an_unusable_name_is_refused(regressor, name):
    with pytest.raises(ValueError, match=re.escape(f"name={name!r}")):
        to_c(regressor, name=name)


@pytest.mark.parametrize("name", ["jacobian", "t0"])
def test_a_name_may_be_that_of_a_local_variable(regressor, name):
    found, _ = run_c(compiled(to_c(regressor, name=name), name), X, 1)
    np.testing.assert_allclose(found[:, 0], regressor.predict(X))


class Doubled(Tanh):
    def function(self, z):
        return np.tanh(2 * z)

    def first_derivative(self, z):
        return 2 * super().first_derivative(2 * z)

    def second_derivative(self, z):
        return -4 * self.function(z) * self.first_derivative(z)


class Clipped(TangentMLPRegressor):
    def predict(self, X):
        return super().predict(X).clip(0, 1)


class Shifted(preprocessing.StandardScaler):
    def transform(self, X):
        return super().transform(X) + 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (small(activation=Sine()), "Sine cannot"),
        (small(activation=Doubled()), "Doubled cannot .* overrides Tanh"),
        (small(input_layers=[Reshape((3, 1)), Softmax()]), r"Softmax .* \(3, 1\)"),
        (small(Clipped), "Clipped cannot .* TangentMLPRegressor.predict"),
        (Ridge(), "Ridge cannot"),
        (make_pipeline(preprocessing.StandardScaler(), Ridge()), "Ridge cannot"),
        (make_pipeline(preprocessing.Normalizer(), small()), "Normalizer cannot"),
        (make_pipeline(Shifted(), small()), "Shifted .* StandardScaler.transform"),
        (make_pipeline(preprocessing.MinMaxScaler(clip=True), small()), "clip=True"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_exported_is_named(model, message):
    model.fit(X / X.std(axis=0), y)
    for export in EXPORTS:
        with pytest.raises(TypeError, match=message):
            export(model)


@pytest.mark.parametrize("export", EXPORTS)
def test_what_is_no_fitted_model_is_refused(export):
    for kind in [*KINDS, TangentSurrogate]:
        with pytest.raises(NotFittedError, match=kind.__name__):
            export(kind())
    with pytest.raises(TypeError, match="ManifoldTangentClassifier, pass classifier_"):
        export(ManifoldTangentClassifier())
    model = small().fit(X, y)
    model.coefs_[0][0, 0] = np.nan
    with pytest.raises(ValueError, match="NaN or infinite"):
        export(model)


def test_jacobian_must_be_a_flag(regressor):
    with pytest.raises(ValueError, match="jacobian='no'"):
        to_onnx(regressor, jacobian="no")


def test_only_to_onnx_needs_onnx(regressor, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "sktangent._export._onnx")
    assert "void model(" in to_c(regressor)
    with pytest.raises(ImportError, match="'onnx' extra"):
        to_onnx(regressor)


@pytest.mark.parametrize(
    "scaler", [preprocessing.StandardScaler, preprocessing.MinMaxScaler]
)
def test_levels_are_listed_in_raw_units_also_if_frozen(scaler):
    rows = np.c_[np.linspace(0, 1, 12), np.tile([0, 0.7, 20], 4)]
    surrogate = TangentSurrogate(1, categorical_features=[1], random_state=0)
    model = make_pipeline(scaler(), surrogate).fit(rows, rows.sum(axis=1))
    graph = to_onnx(FrozenEstimator(model))
    said = {entry.key: entry.value for entry in graph.metadata_props}["categories"]
    assert json.loads(said) == {"1": {"0.0": 0, "0.7": 0.7, "20.0": 20}}
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    assert_allclose(session.run(None, {"X": rows})[0], model.predict(rows), atol=1e-6)


def test_levels_behind_a_projection_are_refused():
    rows = np.c_[np.tile([0.0, 5], 6), np.repeat([0.0, 1], 6)]
    model = make_pipeline(PCA(2), TangentSurrogate(1, categorical_features=[0]))
    with pytest.raises(TypeError, match="categorical"):
        to_onnx(model.fit(rows, rows.sum(axis=1)))
