"""Neural networks that learn from derivatives as well as values."""

from . import export as export
from ._autoencoder import TiedAutoencoder
from ._classifier import TangentMLPClassifier
from ._convolutional import convolutional_layers
from ._detector import AutoencoderDetector
from ._diagnostics import check_derivatives
from ._differential_pca import DifferentialPCA
from ._displays import (
    ImageTangentDisplay,
    ParityDisplay,
    ReconstructionDisplay,
    SensitivityDisplay,
    SpectrumDisplay,
    TrainingCurveDisplay,
)
from ._image import ImageInvariance, ImageSmoother
from ._invariance import TransformationInvariance
from ._manifold import ManifoldTangentClassifier
from ._metrics import make_tangent_scorer
from ._pipeline import TangentPipeline, make_tangent_pipeline
from ._regressor import TangentMLPRegressor
from ._signal import SignalInvariance, SignalSmoother
from ._surrogate import TangentSurrogate
from ._tangents import Tangents
from ._uncertainty import calibrate, propagate_uncertainty
from ._versions import show_versions

__version__ = "1.1.0"

__all__ = [
    "AutoencoderDetector",
    "DifferentialPCA",
    "ImageInvariance",
    "ImageSmoother",
    "ImageTangentDisplay",
    "ManifoldTangentClassifier",
    "ParityDisplay",
    "ReconstructionDisplay",
    "SensitivityDisplay",
    "SignalInvariance",
    "SignalSmoother",
    "SpectrumDisplay",
    "TangentMLPClassifier",
    "TangentMLPRegressor",
    "TangentPipeline",
    "TangentSurrogate",
    "Tangents",
    "TiedAutoencoder",
    "TrainingCurveDisplay",
    "TransformationInvariance",
    "calibrate",
    "check_derivatives",
    "convolutional_layers",
    "make_tangent_pipeline",
    "make_tangent_scorer",
    "propagate_uncertainty",
    "show_versions",
]
