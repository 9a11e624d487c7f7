"""From uncertain inputs to a surrogate's outputs, and from measured outputs back."""

from ._inverse import calibrate as calibrate
from ._propagation import propagate_uncertainty as propagate_uncertainty
