"""Neural networks that learn from derivatives as well as values."""

from ._autoencoder import TiedAutoencoder
from ._classifier import TangentMLPClassifier
from ._image import ImageInvariance, ImageSmoother
from ._invariance import TransformationInvariance
from ._regressor import TangentMLPRegressor
from ._tangents import Tangents

__version__ = "1.0.0"
