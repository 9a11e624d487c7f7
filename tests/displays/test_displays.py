import io
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import SHORT, small, surface

from sktangent import (
    ImageInvariance,
    ImageSmoother,
    ImageTangentDisplay,
    ManifoldTangentClassifier,
    ParityDisplay,
    SensitivityDisplay,
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    TiedAutoencoder,
    TrainingCurveDisplay,
    make_tangent_pipeline,
)

pytestmark = pytest.mark.filterwarnings(SHORT)
X, y, JACOBIAN = surface()
TANGENTS = Tangents.from_jacobian(X, y, JACOBIAN)


@pytest.fixture(autouse=True)
def render_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).savefig(io.BytesIO(), dpi=20)
    plt.close("all")


def test_training_curves_of_a_search_over_a_pipeline():
    pipeline = make_tangent_pipeline(StandardScaler(), small(early_stopping=True))
    search = GridSearchCV(pipeline, {}, cv=2).fit(X, y, tangents=TANGENTS)
    _, ax = plt.subplots()
    assert TrainingCurveDisplay.from_estimator(search, ax=ax).ax_ is ax
    curves = {line.get_label(): line.get_ydata() for line in ax.lines}
    model = search.best_estimator_[-1]
    assert_allclose(curves.pop("validation"), np.negative(model.validation_scores_))
    assert list(curves) == ["value", "tangent", "decay"]
    assert_allclose(np.sum(list(curves.values()), axis=0), model.loss_curve_)


def test_parity():
    model = small().fit(X, y)
    values, slopes = ParityDisplay.from_estimator(model, X, y, TANGENTS).ax_
    assert_allclose(values.collections[0].get_offsets(), np.c_[y, model.predict(X)])
    both = np.stack([JACOBIAN, model.predict_jacobian(X)], axis=2)
    expected = (both * np.ptp(X, axis=0)[:, None]).reshape(-1, 2)
    assert_allclose(slopes.collections[0].get_offsets(), expected)


def test_sensitivities_are_ranked_and_names_stay_text():
    names = [r"cost in $\bad$", "_hidden", "a$b"]
    frame = pd.DataFrame(X, columns=names)
    model = small(hidden_layer_sizes=(), solver="lbfgs", max_iter=50)
    model.fit(frame, X / X.std(axis=0) @ [2, -3, 1])
    display = SensitivityDisplay.from_estimator(model, frame)
    assert_allclose(display.sensitivities[0], [2, -3, 1], rtol=0.02)
    labels = [label.get_text() for label in display.ax_.get_yticklabels()]
    assert labels == [names[2], names[0], names[1]]


def test_an_image_beside_its_tangents():
    images, labels = load_digits(return_X_y=True)
    field = ImageInvariance((8, 8), ["shift_x", "thickness"])
    model = make_pipeline(
        ImageSmoother((8, 8)), small(TangentMLPClassifier, invariance=field)
    ).fit(images[:50], labels[:50])
    display = ImageTangentDisplay.from_estimator(model, images[0])
    assert [ax.get_title() for ax in display.ax_] == ["image", "shift x", "thickness"]
    expected = field(model[0].transform(images[:1]))[0, 1]
    assert_array_equal(display.ax_[2].images[0].get_array().ravel(), expected)
    coder = small(TiedAutoencoder).fit(images[:50])
    image = images[0].reshape(8, 8)
    assert len(ImageTangentDisplay.from_estimator(coder, image, n_tangents=3).ax_) == 4


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="'plot' extra"):
        TrainingCurveDisplay({"value": [1.0]}).plot()


def test_scikit_learns_inspection_tools():
    model = small(solver="lbfgs", max_iter=90).fit(X, X[:, 0] * 3)
    found = partial_dependence(model, X, [0], grid_resolution=5)
    assert_allclose(found["average"][0], 3 * found["grid_values"][0], rtol=0.03)
    drops = permutation_importance(model, X, X[:, 0] * 3, random_state=0)
    assert drops.importances_mean[0] > 100 * drops.importances_mean[1:].max()


def test_sensitivities_show_the_first_output_and_refuse_a_plain_pipeline():
    model = small().fit(X, np.c_[y, X[:, 0]])
    shown = SensitivityDisplay.from_estimator(model, X).sensitivities
    assert_allclose(shown, model.predict_jacobian(X)[:, 0] * X.std(axis=0))
    with pytest.raises(ValueError, match="TangentPipeline"):
        SensitivityDisplay.from_estimator(make_pipeline(small()).fit(X, y), X)


def test_a_manifold_classifier_shows_its_tangents():
    images, labels = load_digits(return_X_y=True)
    parts = small(TiedAutoencoder), small(TangentMLPClassifier)
    model = ManifoldTangentClassifier(*parts, mu=1).fit(images[:60], labels[:60])
    display = ImageTangentDisplay.from_estimator(
        model, images[0], shape=(8, 8), n_tangents=2
    )
    assert display.directions.shape == (2, 8, 8, 1)


def test_a_category_has_a_sensitivity_too():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(size=400), "alloy": ["a", "b"] * 200})
    values = frame["size"] + 6 * (frame["alloy"] == "a")
    encoder = make_column_transformer(
        (OneHotEncoder(), ["alloy"]), remainder="passthrough"
    )
    model = make_tangent_pipeline(encoder, TangentMLPRegressor(())).fit(frame, values)
    found = SensitivityDisplay.from_estimator(model, frame).sensitivities
    assert_allclose(np.sqrt((found**2).mean(axis=0)), [1, 3], rtol=0.15)


def test_an_output_is_found_by_its_label_in_any_order():
    rows = np.random.default_rng(0).normal(size=(30, 2))
    values = pd.DataFrame(rows * [1, 5], columns=["lift", "drag"])
    model = TangentMLPRegressor((), alpha=0).fit(rows, values)
    found = SensitivityDisplay.from_estimator(model, rows, output="drag").sensitivities
    assert_allclose(found[0], [0, 5 * rows[:, 1].std()], atol=1e-3)
    values, slopes = values[["drag", "lift"]], np.tile([[0, 5], [1, 0]], (30, 1, 1))
    tangents = Tangents.from_jacobian(rows, values, slopes)
    shown = ParityDisplay.from_estimator(model, rows, values, tangents, output="drag")
    assert_allclose([shown.y_true, shown.y_pred], [5 * rows[:, 1]] * 2, atol=1e-3)
