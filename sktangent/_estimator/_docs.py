"""The parts of docstrings that the estimators share."""

from __future__ import annotations

import inspect
import re
import textwrap
from typing import TypeVar

T = TypeVar("T", bound=type)

_ACTIVATION = """\
activation : str, Activation or list of these, default="silu"
    "silu", "tanh", "logistic" (or "sigmoid"), "softplus", "relu", "identity",
    "softmax", or a :class:`~sktangent.engine.Activation`. A list gives one for each
    hidden layer."""

_INPUT_LAYERS = """\
input_layers : list of Layer, default=None
    Your own :class:`~sktangent.engine.Layer` objects, such as a convolution, to go
    before the hidden layers. They get flat rows, with one unit for each channel, and
    are checked on a few rows before training."""

_TRAINING = """\
invariance : callable or list of callables, default=None
    A function from raw rows, an array (n, d), to directions (n, k, d) along which the
    output should not change. It is called for each batch. A field that knows its
    transformation can move the rows instead: see its `method`.
mu : float or "auto", default="auto"
    μ, the weight of the tangent term. 0 turns off all tangents and steps.
alpha : float or "auto", default="auto"
    λ, the weight of ½‖θ‖² beside the mean loss. A given value covers the biases too.
solver : {"auto", "gauss-newton", "lbfgs", "soap", "adam", "sgd"}, default="auto"
    "auto" chooses by the data. It keeps to SOAP or Adam if you give `learning_rate`,
    `batch_size`, or `learning_rate_init` with `max_iter`. "soap" is Adam in the
    eigenbases of each matrix's gradients. "gauss-newton" is for a regressor with the
    squared error and up to 10,000 parameters.
learning_rate_init : float or "auto", default="auto"
    η, the first step size of SOAP, Adam or SGD.
learning_rate : {"auto", "cosine", "constant", "invscaling", "adaptive"}, \
default="auto"
    The schedule. "cosine", which "auto" means, falls to zero at `max_iter`.
    "invscaling" is η / √(1 + epochs). "adaptive" divides η by five when the loss
    stalls. In `partial_fit`, "cosine" is constant if η is given; otherwise each call
    uses η / √(1 + s / 40), after s earlier steps.
momentum : float, default=0.9
    SGD's momentum.
batch_size : int or "auto", default="auto"
    The rows in one step of SOAP, Adam or SGD. The other solvers use all rows, and warn
    if this, `learning_rate_init` or `learning_rate` is given.
max_iter : int or "auto", default="auto"
    The most epochs, or iterations of L-BFGS or Gauss–Newton. Below 100 it also shortens
    the runs that choose other settings, and a warm start then keeps the earlier ones.
tol : float or "auto", default="auto"
    Training stops when the loss has not fallen by this share within
    `n_iter_no_change` iterations. "auto" is 1e-4 in batches and otherwise 1e-3,
    but a cosine schedule runs to its end unless one of the two, or `early_stopping`,
    is given.
n_iter_no_change : int or "auto", default="auto"
    See `tol`.
early_stopping : bool, default=False
    Hold out some rows with their tangents, stop on their loss, and keep the best
    iteration.
validation_fraction : float, default=0.1
    The share of rows that `early_stopping` holds out.
standardize : bool, default=True
    Scale inputs, targets and tangents inside, by the chain rule. You give and get raw
    units either way.
warm_start : bool, default=False
    Let `fit` continue from the last fit, for `max_iter` more iterations.
random_state : int, RandomState instance or None, default=None
    Seeds the first weights, the batches and the held-out rows.
verbose : bool or int, default=False
    Show progress: a bar if tqdm is installed, otherwise a line for each iteration."""

_CATEGORICAL = """\
categorical_features : "from_dtype", None or array-like, default="from_dtype"
    The columns that hold levels: those of a frame with a categorical dtype, none, or a
    list of names, of positions or of booleans. An unseen level counts as missing. Any
    column may have missing cells."""

_ATTRIBUTES = """\
coefs_ : list of ndarray
    The matrices, each of shape (fan_in, fan_out). They act on scaled data. An encoding
    of numeric features is one more hidden layer. With categories or gaps, the first
    matrix takes the outputs of ``network_.layers[0]``.
intercepts_ : list of ndarray
    The biases, each of shape (fan_out,).
input_layer_parameters_ : list of list of ndarray
    The parameters of each of the `input_layers`.
input_offset_, input_scale_ : ndarray of shape (n_features,)
    The network gets ``(X - input_offset_) / input_scale_``.
output_offset_, output_scale_ : ndarray of shape (n_outputs,)
    A prediction is ``output * output_scale_ + output_offset_``.
hidden_layer_sizes_, solver_, mu_, alpha_ : as the parameters
    The values used, whether given or chosen. If the network was distilled from a blend,
    `alpha_` is that of the blend's heaviest network.
learning_rate_init_, batch_size_, max_iter_ : as the parameters
    The values used, whether given or chosen.
invariance_mu_ : float
    The μ of the invariances. It can differ from `mu_` if there are targets too.
value_balance_ : ndarray of shape (n_outputs,) or None
    The factor on each output's value loss, if one was chosen.
tangent_balance_ : ndarray of shape (n_directions, n_outputs) or None
    The factor on `mu_` for each given derivative, if one was chosen.
cv_results_ : dict or None
    What the fit tried, with an entry for each candidate in the columns "description",
    "mean_test_score", "mean_test_derivative_score", "n_folds", "seconds" and "weight".
loss_curve_ : list of float
    The objective after each iteration, in scaled units.
loss_terms_ : dict of list of float
    Its parts, with their weights: "value", "tangent", "contraction" and "decay".
validation_scores_ : list of float or None
    Minus the held-out loss after each iteration, with `early_stopping`.
n_iter_ : int
    The iterations of the last call to `fit` or `partial_fit`.
{features}"""

_FEATURES = """\
n_features_in_ : int
    The number of features.
feature_names_in_ : ndarray of str
    Their names, if X had them."""

_PARAMETERS_X = """\
Parameters
----------
X : array-like or sparse matrix of shape (n, d)
    The rows."""

_DIRECTIONS = """\
directions : array-like of shape (n, k, d) or (1, k, d)
    The directions, in raw units."""

_SAMPLE_WEIGHT = """\
sample_weight : array-like of shape (n,), optional
    The weight of each row."""

_PARTS = {
    "activation": _ACTIVATION,
    "categorical_features": _CATEGORICAL,
    "input_layers": _INPUT_LAYERS,
    "training": _TRAINING,
    "attributes": _ATTRIBUTES,
    "features": _FEATURES,
    "parameters_X": _PARAMETERS_X,
    "directions": _DIRECTIONS,
    "sample_weight": _SAMPLE_WEIGHT,
}


def _filled(doc: str) -> str:
    def part(match: re.Match[str]) -> str:
        return textwrap.indent(_filled(_PARTS[match[2]]), match[1])

    return re.sub(r"^( *)\{(\w+)\}$", part, doc, flags=re.MULTILINE)


def with_shared_docs(cls: T) -> T:
    """Fill in each line "{part}" of the docstrings of a class and its methods."""
    for owner in [cls, *filter(inspect.isfunction, vars(cls).values())]:
        if owner.__doc__:
            owner.__doc__ = _filled(owner.__doc__)
    return cls
