"""DifferentialPCA gets its tangents inside a TangentPipeline."""

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler
from support import SHORT

from sktangent import (
    DifferentialPCA,
    TangentMLPRegressor,
    Tangents,
    make_tangent_pipeline,
)


@pytest.mark.filterwarnings(SHORT)
def test_a_ridge_is_learnt_along_its_one_direction(routing):
    rng, units = np.random.default_rng(0), np.logspace(-2, 2, 8)
    X, X_new = rng.uniform(-1, 1, (2, 40, 8)) * units
    X_new /= 2
    w = rng.uniform(0.2, 0.6, 8) / units
    y = np.sin(X @ w)
    tangents = Tangents.from_jacobian(X, y, np.outer(np.cos(X @ w), w))
    model = make_tangent_pipeline(
        StandardScaler(),
        DifferentialPCA(0.999),
        TangentMLPRegressor((8,), random_state=0),
    ).fit(X, y, tangents=tangents)

    scaled = w * X.std(axis=0)
    np.testing.assert_allclose(model[1].components_, [scaled / np.linalg.norm(scaled)])
    z = X_new @ w
    np.testing.assert_allclose(model.predict(X_new), np.sin(z), atol=0.01)
    slopes = model.predict_jacobian(X_new) / w - np.cos(z)[:, None]
    bends = model.predict_hessian(X_new) / np.outer(w, w) + np.sin(z)[:, None, None]
    assert np.abs(slopes).max() < 0.02 and np.abs(bends).max() < 0.1
