"""Pictures of a fit, in scikit-learn's Display convention. They need matplotlib."""

from ._curves import TrainingCurveDisplay
from ._image import ImageTangentDisplay
from ._parity import ParityDisplay
from ._reconstruction import ReconstructionDisplay
from ._sensitivity import SensitivityDisplay
from ._spectrum import SpectrumDisplay

__all__ = [
    "ImageTangentDisplay",
    "ParityDisplay",
    "ReconstructionDisplay",
    "SensitivityDisplay",
    "SpectrumDisplay",
    "TrainingCurveDisplay",
]
