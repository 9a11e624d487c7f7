"""Take a fitted model out of Python, with its scaling and its Jacobian."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._export._c import c_source
from ._export._c_names import check_c_name
from ._export._models import program_of
from ._utils._checks import check_flag

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["to_c", "to_onnx"]


def to_onnx(model: Any, *, jacobian: bool = False) -> ModelProto:
    """Return a fitted model as an ONNX graph, in raw units and double precision.

    It needs the package onnx, which sktangent's "onnx" extra installs.

    Parameters
    ----------
    model : estimator
        A fitted regressor, classifier, autoencoder or surrogate of sktangent, or a
        pipeline in which one follows scalers, `PCA` or `DifferentialPCA`.
    jacobian : bool, default=False
        Add the partial derivatives as a second output.

    Returns
    -------
    onnx.ModelProto
        Its input "X" is float64, of shape (n, d). Its output "y" is that of `predict`,
        or of a classifier's `predict_proba`, and "jacobian" that of
        `predict_jacobian`. Its metadata hold the "feature_names", "output_names" and
        "classes" that the model has, as JSON lists of strings, and the
        "training_ranges" of the features as pairs.

    Raises
    ------
    TypeError
        If the model, a step or a layer cannot be exported. The message names it.
    """
    jacobian = check_flag(jacobian, "jacobian")
    program = program_of(model)
    try:
        from ._export._onnx import onnx_model
    except ImportError as error:
        raise ImportError(
            "to_onnx needs onnx. Install it, or sktangent's 'onnx' extra."
        ) from error
    return onnx_model(program, jacobian)


def to_c(model: Any, *, name: str = "model") -> str:
    """Return a fitted model as C99 source that needs only libm.

    It defines ``void name(const double *x, double *y, double *jacobian)``, which reads
    one row of d features in raw units. It writes the m outputs of `predict`, or of a
    classifier's `predict_proba`, to `y`. Unless `jacobian` is null, it writes the
    m × d partial derivatives there, row-major. The function is re-entrant. A
    comment above it gives the range of each feature in training.

    Parameters
    ----------
    model : estimator
        As in :func:`to_onnx`.
    name : str, default="model"
        The function's name, which is the only one that the source exports.

    Returns
    -------
    str

    Raises
    ------
    TypeError
        If the model, a step or a layer cannot be exported. The message names it.
    """
    name = check_c_name(name)
    return c_source(program_of(model), name)
