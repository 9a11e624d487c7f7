"""Write the stored models of the current format, which later versions must open.

Run it once for each format, on the oldest supported NumPy: every later NumPy reads its
pickles, but not the other way round.
"""

import pickle
from pathlib import Path

import numpy as np
from support import response, small

from sktangent import (
    ImageInvariance,
    ImageSmoother,
    ManifoldTangentClassifier,
    TangentMLPClassifier,
    Tangents,
    TiedAutoencoder,
    make_tangent_pipeline,
)
from sktangent._storage import FORMAT_VERSION
from sktangent.engine import Affine, Tanh

FOLDER = Path(__file__).parent / "stored"
X = (np.arange(120).reshape(30, 4) * 37 % 101) / 100
y = np.sin(X).sum(axis=1)
LABELS = np.array(["low", "middle", "high"], object)[np.digitize(y, [1.7, 2])]


def fitted_models():
    tangents = Tangents.from_jacobian(X, y, np.cos(X))
    classifier = small(TangentMLPClassifier, invariance=ImageInvariance((2, 2)))
    autoencoder = small(TiedAutoencoder, contraction=0.1, loss="log_loss")
    manifold = ManifoldTangentClassifier(autoencoder, small(TangentMLPClassifier))
    layered = small(TangentMLPClassifier, input_layers=[Affine(3), Tanh()])
    return {
        "regressor": small(solver="lbfgs", max_iter=100).fit(X, y, tangents=tangents),
        "classifier": layered.fit(X, LABELS),
        "multilabel": small(TangentMLPClassifier, solver="sgd").fit(X, X > 0.5),
        "autoencoder": autoencoder.fit(X.astype(np.float32)),
        "manifold": manifold.fit(X, np.where(np.arange(30) < 20, LABELS, -1)),
        "pipeline": make_tangent_pipeline(ImageSmoother((2, 2)), classifier).fit(
            X, LABELS
        ),
    }


def answers(model):
    return response(model)(X[:5]), model.predict_jacobian(X[:5])


def public_attributes(model):
    return {name for name in vars(model) if not name.startswith("_")}


if __name__ == "__main__":
    for name, model in fitted_models().items():
        with open(FOLDER / f"format-{FORMAT_VERSION}-{name}.pickle", "xb") as file:
            pickle.dump((model, answers(model), public_attributes(model)), file, 4)
