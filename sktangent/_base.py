"""The fit that the three estimators share: validate, scale, choose, train."""

from __future__ import annotations

import functools
from abc import ABCMeta, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from ._architecture import LOSSES, Architecture
from ._fitted import FittedNetwork
from ._layer_checks import check_activations, check_input_layers
from ._pilot import choose_by_pilot
from ._resuming import check_unchanged, progress, resumed_settings, resumed_state
from ._rows import Rows
from ._scaling import Columns, Scale, with_units_from_targets
from ._settings import Settings, by_rule, given_settings
from ._source import Source
from ._storage import all_or_nothing
from ._tables import FLOATS, reject_text
from ._tangents import Tangents, as_tangents, as_weights
from ._training import Problem, Run, Term
from ._warning import warn
from ._watching import CallbackSupportMixin, watching, with_callbacks
from .engine._layer import Array
from .engine._norms import EuclideanNorm, Norm

if TYPE_CHECKING:
    from typing_extensions import Self


class Targets(NamedTuple):
    """What an estimator makes of y.

    `values` is (n, m), or None if the rows are their own targets. `head` is the
    estimator's part of the network's description. `strata` keeps classes in training.
    """

    values: Array | None
    weights: Array | None
    head: dict[str, Any]
    strata: Array | None = None


def require_y(estimator: Any, y: Array | None, X: Any) -> Array:
    """Return y if it has a value, or a row of values, for each row of X."""
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    if y.ndim not in (1, 2) or len(y) != X.shape[0] or not y.size:
        n = X.shape[0]
        raise ValueError(
            f"y has shape {y.shape}; expected ({n},) or ({n}, n_outputs), as X has "
            f"{n} rows."
        )
    return y


def has_steps(estimator: Any) -> bool:
    """Tell whether `partial_fit` is available."""
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit needs solver='auto', 'adam' or 'sgd'.")
    return True


class BaseTangentNetwork(CallbackSupportMixin, FittedNetwork, metaclass=ABCMeta):
    """The training of one network on values and tangents."""

    # Meta-estimators hand tangents on without being asked, so that none is dropped.
    __metadata_request__fit: ClassVar = {"tangents": True}
    __metadata_request__partial_fit: ClassVar = {"tangents": True}

    activation: Any
    invariance: Any
    early_stopping: bool
    validation_fraction: float
    standardize: bool
    warm_start: bool
    random_state: Any
    loss_curve_: list[float]
    loss_terms_: dict[str, list[float]]
    validation_scores_: list[float] | None
    _resumption: dict[str, Any]

    def _set_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments, untouched, as scikit-learn requires."""
        for name, value in arguments.items():
            if value is not self:
                setattr(self, name, value)

    @abstractmethod
    def _read_targets(
        self, X: Any, y: Any, weights: Array | None, resumes: bool, **options: Any
    ) -> Targets:
        """Check y and the parameters that concern it."""

    @abstractmethod
    def _output_scale(self, targets: Targets, inputs: Scale) -> Scale:
        """Return the scaling of the network's outputs."""

    @abstractmethod
    def _default_shape(
        self, n_rows: int, source: Source, given: dict[str, Any]
    ) -> tuple[tuple[int, ...], str]:
        """Return the hidden layers' sizes and the solver that suit the data."""

    def _activations(self, n_layers: int) -> list[Any]:
        return check_activations(self.activation, n_layers)

    def _has_one_unit(self) -> bool:
        """Tell whether the columns are known to share a unit, as pixels do."""
        return bool(getattr(self, "input_layers", None)) or getattr(
            self.invariance, "_has_one_unit", False
        )

    def _norm(self, link: Any, has_targets: bool) -> Norm:
        return EuclideanNorm(link)

    def _check_targets(self, tangents: Tangents, n_outputs: int) -> None:
        assert tangents.targets is not None
        if tangents.targets.shape[2] != n_outputs:
            n, k, d = tangents.shape
            raise ValueError(
                f"tangents has derivatives of {tangents.targets.shape[2]} output(s), "
                f"and this {type(self).__name__} has {n_outputs}. Give Tangents "
                f"targets of shape {(n, k, n_outputs)}, or Tangents.from_jacobian a "
                f"jacobian of shape {(n, n_outputs, d)}."
            )

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        tangents: Tangents | ArrayLike | None = None,
    ) -> Self:
        """Train on values and tangents. If this fails, the model stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, d)
            The rows, in raw units.
        y : array-like of shape (n,) or (n, m)
            The values or labels.
        sample_weight : array-like of shape (n,), optional
            The weight of each row, in both terms.
        tangents : Tangents or array-like of shape (n, k, d) or (1, k, d), optional
            Known derivatives. An array gives directions of invariance.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, tangents, partial=False)

    def _fit(self, *data: Any, partial: bool, **options: Any) -> Self:
        with all_or_nothing(self):
            self._train(*data, partial=partial, **options)
        return self

    @with_callbacks
    def _train(
        self, X: Any, y: Any, weights: Any, tangents: Any, partial: bool, **options: Any
    ) -> None:
        given = given_settings(self)
        if partial and self.early_stopping:
            raise ValueError("partial_fit holds out no rows. Set early_stopping=False.")
        resumes = self.__sklearn_is_fitted__() and (partial or self.warm_start)
        raw = {"X": X, "y": y}
        reject_text(X, "X")
        X = validate_data(self, X, reset=not resumes, accept_sparse="csr", dtype=FLOATS)
        if isinstance(weights, Tangents):
            raise ValueError("Tangents were given as sample_weight. Write tangents=.")
        if weights is not None:
            weights = as_weights(weights, "sample_weight", X.shape[:1]).astype(float)
        targets = self._read_targets(X, y, weights, resumes, partial=partial, **options)
        stored = self._read_tangents(tangents, raw["X"], y, targets)
        if resumes:
            self._check_same_network(targets.head, given.get("sizes"))
            self._scale_late_columns(X, targets.weights)
        else:
            self._fit_scales(X, targets, stored)

        source, problem = self._pose(X, targets, stored, given.get("mu") != 0, resumes)
        rows = (Rows.positive if partial else Rows.distinct)(source, targets.weights)
        settings = self._settings(given, problem, rows, resumes, partial)
        rng = np.random.default_rng(problem.seed)
        validation = None
        if self.early_stopping:
            if len(rows) < 2:
                raise ValueError(
                    "early_stopping needs two distinct rows; X has 1 sample."
                )
            rows, validation = rows.split(self.validation_fraction, targets.strata, rng)
        state = None
        if not (partial or (resumes and len(rows) == self._resumption["n_rows"])):
            settings, state = choose_by_pilot(
                problem, settings, given, rows, targets.strata, rng
            )
        if resumes:
            state = resumed_state(self, settings.solver)
        state = state or problem.start(settings, rows)

        architecture = problem.describe(settings.sizes)
        self._description, self._derived = architecture.description, architecture
        self._show_settings(settings)
        weights_now = functools.partial(architecture.attributes, state.theta)
        with watching(self, settings.max_iter, weights_now, **raw) as watch:
            run = Run(problem, settings, state, rows, validation, watch)()
            self._keep(run, given, resumes)
        if "max_iter" in given and not partial and run.was_cut_short:
            warn(
                f"Training stopped at max_iter={settings.max_iter} while the loss was "
                "still falling. Raise max_iter, or leave it on 'auto'.",
                ConvergenceWarning,
            )

    def _read_tangents(
        self, tangents: Any, X: Any, y: Any, targets: Targets
    ) -> list[Tangents]:
        """Return the stored sets of pairs, any with targets first."""
        if tangents is None:
            return []
        tangents = as_tangents(tangents, X, None if targets.values is None else y)
        if tangents.targets is not None and tangents.shape[1]:
            self._check_targets(tangents, targets.head["n_outputs"])
        sets = [tangents, tangents._invariances]
        return [some for some in sets if some is not None and some.shape[1]]

    def _describe(self, head: dict[str, Any], sizes: tuple[int, ...]) -> dict[str, Any]:
        return head | {
            "n_features": self.n_features_in_,
            "input_layers": check_input_layers(getattr(self, "input_layers", None)),
            "sizes": list(sizes),
            "activations": self._activations(len(sizes)),
        }

    def _check_same_network(self, head: dict[str, Any], sizes: Any) -> None:
        old = self._description | {"standardize": self._resumption["standardize"]}
        new = self._describe(head, old["sizes"] if sizes is None else sizes)
        check_unchanged(old, new | {"standardize": bool(self.standardize)})

    def _fit_scales(self, X: Any, targets: Targets, stored: list[Tangents]) -> None:
        d = X.shape[1]
        constant = np.zeros(d, bool)
        inputs, outputs = Scale.identity(d), Scale.identity(targets.head["n_outputs"])
        if self.standardize:
            columns = Columns.of(X, targets.weights)
            if self._has_one_unit():
                inputs = columns.common_scale()
            else:
                inputs, constant = columns.separate_scale(), columns.constant
            if getattr(self, "input_layers", None):  # Pixels keep their contrasts.
                inputs = inputs._replace(offset=np.full(d, inputs.offset.mean()))
            outputs = self._output_scale(targets, inputs)
            if stored:
                inputs = with_units_from_targets(
                    inputs, outputs, constant, stored[0]._pairs, targets.weights
                )
        self.input_offset_, self.input_scale_ = inputs
        self.output_offset_, self.output_scale_ = outputs
        self._resumption = {
            "seed": int(check_random_state(self.random_state).randint(2**31)),
            "constant": constant,
            "standardize": bool(self.standardize),
        }

    def _scale_late_columns(self, X: Any, weights: Array | None) -> None:
        """Give a unit to each column that was constant and unused, and now varies."""
        waiting = self._resumption["constant"]
        if waiting.any():
            columns = Columns.of(X, weights).widened_to(self.input_offset_)
            varies = waiting & ~columns.constant & ~self.coefs_[0].any(axis=1)
            scale = columns.separate_scale().scale
            self.input_scale_ = np.where(varies, scale, self.input_scale_)
            self._resumption = self._resumption | {"constant": waiting & ~varies}

    def _pose(
        self,
        X: Any,
        targets: Targets,
        stored: list[Tangents],
        uses_tangents: bool,
        resumes: bool,
    ) -> tuple[Source, Problem]:
        """Return the scaled data, and the terms to be learned from them."""

        @functools.cache
        def describe(sizes: tuple[int, ...]) -> Architecture:
            return Architecture(self._describe(targets.head, sizes))

        stored, field = (stored, self.invariance) if uses_tangents else ([], None)
        kinds = ["invariance" if some.targets is None else "targets" for some in stored]
        kinds += ["invariance"] * (field is not None)
        link = LOSSES[targets.head["loss"]].link
        terms = [Term(kind, self._norm(link, kind == "targets")) for kind in kinds]
        contraction, code_size = self._contraction(X, targets.weights, resumes)
        terms += [Term("contraction")] * (contraction > 0)
        source = Source(
            X,
            targets.values,
            Scale(self.input_offset_, self.input_scale_),
            Scale(self.output_offset_, self.output_scale_),
            self.standardize,
            self.coefs_[0].dtype if resumes else X.dtype,
            stored,
            field,
            code_size * (contraction > 0),
        )
        constant, seed = self._resumption["constant"], self._resumption["seed"]
        return source, Problem(describe, terms, contraction, constant, seed)

    def _contraction(
        self, X: Any, weights: Array | None, resumes: bool
    ) -> tuple[float, int]:
        """Return the weight of the encoder's Jacobian, and the size of the code."""
        return 0.0, 0

    def _settings(
        self,
        given: dict[str, Any],
        problem: Problem,
        rows: Rows,
        resumes: bool,
        partial: bool,
    ) -> Settings:
        """Complete the given settings, with the last fit's choices or else by rule."""
        if resumes:
            known = resumed_settings(self, given, rows.source, partial)
        else:
            sizes, solver = self._default_shape(len(rows), rows.source, given)
            if isinstance(self.activation, list | tuple) and "sizes" not in given:
                depth = len(self.activation)
                sizes = (sizes + sizes[-1:] * depth)[:depth]
            known = {"sizes": sizes, "solver": "adam" if partial else solver} | given
        if partial:
            known |= {"max_iter": 1, "tol": None}
            # The end is unknown, so no cosine can aim at it.
            if known.get("schedule", "cosine") == "cosine":
                known |= {"schedule": "constant", "fades": "rate" not in given}
        cost = problem.row_cost(known["sizes"], rows)
        return by_rule(known, rows, cost, self.early_stopping, problem.is_tangent_prop)

    def _show_settings(self, settings: Settings) -> None:
        self.hidden_layer_sizes_ = settings.sizes
        self.solver_ = settings.solver
        self.alpha_ = settings.alpha
        self.learning_rate_init_ = settings.rate
        self.batch_size_ = settings.batch_size
        self.max_iter_ = settings.max_iter
        self.value_balance_, self.tangent_balance_ = settings.balance

    def _keep(self, run: Run, given: dict[str, Any], resumes: bool) -> None:
        """Set the fitted attributes, and what a later run would continue from."""
        settings = run.settings
        for name, value in self._derived.attributes(run.state.theta).items():
            setattr(self, name, value)
        kinds = [term.kind for term in run.problem.terms]
        only_invariance = kinds[:1] == ["invariance"]
        self.mu_ = settings.invariance_mu if only_invariance else settings.mu
        self.invariance_mu_ = settings.invariance_mu
        self.n_iter_ = len(run.losses)
        self.loss_curve_ = (self.loss_curve_ if resumes else []) + run.losses
        self.loss_terms_ = {
            name: (self.loss_terms_[name] if resumes else [])
            + [terms[name] for terms in run.terms]
            for name in run.terms[0]
        }
        earlier = (self.validation_scores_ if resumes else None) or []
        scores = [-loss for loss in run.validation_losses]
        self.validation_scores_ = earlier + scores if scores else None
        self._resumption = self._resumption | progress(run, given)
