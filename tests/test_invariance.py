import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from support import KINDS, SHORT, response, small, task

from sktangent import (
    ImageInvariance,
    ImageSmoother,
    TangentMLPClassifier,
    TangentMLPRegressor,
    Tangents,
    TransformationInvariance,
)

pytestmark = pytest.mark.filterwarnings(SHORT)


def stretch(X, amount):
    return X * np.exp(amount)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_field_equals_its_directions_and_combines_with_tangents(kind, solver):
    X, y, _ = task(kind)
    other = np.random.default_rng(0).standard_normal((60, 1, 3)) * X.std(axis=0)
    model = small(kind, solver=solver, batch_size=16 if solver == "adam" else "auto")
    expected = response(model.fit(X, y, tangents=np.hstack([other, X[:, None]])))(X)
    model.set_params(invariance=TransformationInvariance(stretch, step=1e-5))
    model = pickle.loads(pickle.dumps(clone(model)))
    assert_allclose(
        response(model.fit(X, y, tangents=Tangents(X, other)))(X), expected, rtol=1e-5
    )


def test_a_field_sees_raw_batches_that_it_cannot_spoil():
    X, y, _ = task(TangentMLPRegressor)
    seen, before = [], X.copy()

    def field(rows):
        seen.append(rows.copy())
        rows[:] = 0
        return rows[:, None]

    small(invariance=field, batch_size=16).partial_fit(X, y)
    assert [len(rows) for rows in seen] == [16, 16, 16, 12]
    assert_array_equal(np.sort(np.vstack(seen), axis=0), np.sort(before, axis=0))
    assert_array_equal(X, before)


def test_a_fields_parameters_can_be_searched():
    X = np.random.default_rng(0).uniform(1, 3, (24, 2))
    model = small(
        invariance=TransformationInvariance(stretch), solver="lbfgs", max_iter=90, mu=1
    )
    found = GridSearchCV(model, {"invariance__reach": [0, 1]}, cv=3).fit(
        X, X[:, 0] / X[:, 1]
    )
    assert found.best_params_ == {"invariance__reach": 1}


def test_a_transformation_must_start_at_the_identity():
    with pytest.raises(ValueError, match=r"transformation\(X, 0\) must return X"):
        TransformationInvariance(np.multiply)(np.ones((2, 2)))


def blobs(shape):
    y, x = np.indices(shape[:2])
    centres = np.random.default_rng(0).uniform(0.35, 0.65, (3, 3, 2)) * shape[:2]
    channels = [
        sum(np.exp(-((y - a) ** 2 + (x - b) ** 2) / 50) for a, b in c) for c in centres
    ]
    return np.stack(channels, axis=2) if len(shape) == 3 else channels[0]


def deformed(image, name, t):
    """Move the image by t pixels, or so that a point at half radius moves that far."""
    angle = t / (np.sqrt(image.shape[0] * image.shape[1]) / 4)
    if name == "rotation":
        return ndimage.rotate(image, np.degrees(angle), reshape=False, mode="nearest")
    if name == "thickness":  # A dilation by a disc, or for t < 0 an erosion.
        turns = np.linspace(0, 2 * np.pi, 32, endpoint=False)
        moved = [
            ndimage.shift(
                image, t / 2 * np.array([np.sin(a), np.cos(a)]), mode="nearest"
            )
            for a in turns
        ]
        return np.max(moved, axis=0) if t > 0 else np.min(moved, axis=0)
    if name.startswith("shift"):
        return ndimage.shift(
            image, (0, t) if name == "shift_x" else (t, 0), mode="nearest"
        )
    generator = {
        "scaling": [[1, 0], [0, 1]],
        "parallel_hyperbolic": [[-1, 0], [0, 1]],
        "diagonal_hyperbolic": [[0, 1], [1, 0]],
    }[name]
    inverse, centre = (
        np.eye(2) - angle * np.array(generator),
        (np.array(image.shape) - 1) / 2,
    )
    return ndimage.affine_transform(
        image, inverse, centre - inverse @ centre, mode="nearest"
    )


@pytest.mark.parametrize("shape", [(40, 40), (36, 50), (44, 38, 3)])
@pytest.mark.parametrize("name", ImageInvariance((2, 2))._names())
def test_each_image_tangent_matches_a_real_deformation(name, shape):
    image = blobs(shape)
    found = ImageInvariance(shape, [name], reach=2)(image.reshape(1, -1))[0, 0]
    channels = np.moveaxis(np.atleast_3d(image), 2, 0)
    slopes = [
        (deformed(c, name, 0.01) - deformed(c, name, -0.01)) / 0.02 for c in channels
    ]
    expected = 2 * np.stack(slopes, axis=2).ravel()
    # Differences of neighbouring pixels are off by 2 to 4% on blobs this wide.
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


def test_the_smoother_blurs_each_channel_on_its_own():
    X = np.zeros((1, 9, 11, 2), np.float32)
    X[0, 4, 5, 1] = 1
    smoother = ImageSmoother((9, 11, 2), sigma=1).fit(X.reshape(1, -1))
    blurred = smoother.transform(X.reshape(1, -1)).reshape(9, 11, 2)
    assert blurred.dtype == np.float32
    assert not blurred[:, :, 0].any()
    assert_allclose(blurred[4, 4:7, 1] * 2 * np.pi, np.exp([-0.5, 0, -0.5]), rtol=1e-4)
    pushed = smoother.transform_derivative(np.ones((3, 198)), X.reshape(1, 1, -1))
    assert_array_equal(pushed[2, 0], blurred.ravel())


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda X: ImageSmoother((28, 28)).fit(X), "784 values.*64 features"),
        (lambda X: ImageSmoother((8, 8), -1).fit(X), "sigma=-1"),
        (lambda X: ImageInvariance(64)(X), "shape=64"),
        (lambda X: ImageInvariance((8, 8), ["shear"])(X), "'shear'.*'rotation'"),
    ],
)
def test_bad_image_parameters(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt(np.ones((2, 64)))


def test_tangent_prop_helps_with_few_digits():
    X, y = load_digits(return_X_y=True)
    errors = []
    for invariance in (None, ImageInvariance((8, 8))):
        classifier = TangentMLPClassifier(invariance=invariance, max_iter=250)
        classifier.set_params(random_state=0)
        model = make_pipeline(ImageSmoother((8, 8)), classifier).fit(X[::18], y[::18])
        errors.append(1 - model.score(X, y))
    assert errors[1] < 0.9 * errors[0]


def test_a_transformation_in_whole_steps_is_refused():
    field = TransformationInvariance(lambda X, amount: np.roll(X, round(amount), 1))
    with pytest.raises(ValueError, match="no slope"):
        field(np.eye(3))
    assert not TransformationInvariance(stretch)(np.zeros((2, 3))).any()


@pytest.mark.parametrize("n_rows", [1, 20])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scaling_leaves_the_users_directions_as_they_were(n_rows, dtype):
    rng = np.random.default_rng(0)
    X = 50 * rng.standard_normal((20, 3), dtype)
    given = rng.standard_normal((n_rows, 2, 3), dtype)
    cached = rng.standard_normal((20, 2, 3), dtype)
    tangents = Tangents(X, given)
    arrays = [given, cached, tangents.directions]
    before = [array.copy() for array in arrays]
    model = TangentMLPRegressor((4,), invariance=lambda X: cached[: len(X)], max_iter=2)
    model.fit(X, X[:, 0], tangents=tangents)
    for array, copy in zip(arrays, before, strict=True):
        assert_array_equal(array, copy)
