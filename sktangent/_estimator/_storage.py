"""Keep a fitted model safe: in a failed fit, and between releases."""

from __future__ import annotations

from typing import Any

from sklearn.base import BaseEstimator

from .._migrations import migrated, stamped

# What a fit learns of X. The second is absent if X had no names.
COLUMNS = ("n_features_in_", "feature_names_in_")


class Stored:
    """Stamps an estimator's pickled state with the format, and migrates older ones."""

    def __getstate__(self) -> dict[str, Any]:
        return stamped(self._plain(dict(BaseEstimator.__getstate__(self))))

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrated(type(self).__name__, state)
        BaseEstimator.__setstate__(self, self._typed(state))

    def _plain(self, state: dict[str, Any]) -> dict[str, Any]:
        """Return the state with this package's private objects as plain data."""
        return state

    def _typed(self, state: dict[str, Any]) -> dict[str, Any]:
        """Undo `_plain`."""
        return state


def publish(estimator: Any, attributes: dict[str, Any]) -> None:
    """Make a fit visible, in one assignment."""
    kept = {k: v for k, v in vars(estimator).items() if k not in COLUMNS}
    estimator.__dict__ = kept | attributes
