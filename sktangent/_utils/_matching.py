"""Match labelled arguments: columns by name, and rows by position under a check."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from numbers import Integral
from typing import Any

from ._tables import column_labels, is_frame, reject_text, take_columns
from ._warning import warn


def check_row_order(**arguments: Any) -> None:
    """Warn if the indexes of two arguments hold the same labels in another order."""
    indexes = [(name, a.index) for name, a in arguments.items() if hasattr(a, "iloc")]
    for (first, ours), (second, theirs) in combinations(indexes, 2):
        if len(ours) != len(theirs) or ours.equals(theirs):
            continue
        ours, theirs = ours.tolist(), theirs.tolist()
        if ours != theirs and Counter(ours) == Counter(theirs):
            warn(
                f"The index of {second} holds the labels of {first}'s index in another "
                f"order, and rows are paired by position. Pass {second}.loc[{first}"
                f".index] to pair them by label, or {second}.to_numpy() if the "
                "positions are right."
            )
            return


def plain_labels_of(table: Any) -> list[Any] | None:
    """Return a table's column labels as integers and text, which can be stored."""
    return _plain(column_labels(table)) if is_frame(table) else None


def output_labels(y: Any) -> list[Any] | None:
    """Return the labels of y's columns. A Series has its name."""
    name = getattr(y, "name", None) if hasattr(y, "to_numpy") else None
    return plain_labels_of(y) if is_frame(y) or name in (None, "") else _plain([name])


def position_of(key: Any, labels: Sequence[Any] | None, count: int, name: str) -> int:
    """Return the column that an argument means by a label or a position.

    A label comes first. If it is a number that is another column's position, a warning
    says so; the same number as text gets none.
    """
    labels = list(labels or ())
    is_number = isinstance(key, Integral) and not isinstance(key, bool)
    is_position = is_number and 0 <= int(key) < count
    texts, (text,) = [str(label) for label in labels], map(str, _plain([key]))
    if (key in labels if is_number else text in texts) and not isinstance(key, bool):
        if texts.count(text) > 1:
            raise ValueError(
                f"{name} names {key!r}, which is the label of several columns. Give "
                "the columns distinct labels, or use a position."
            )
        found = texts.index(text)
        if is_position and found != key:
            warn(
                f"{name} names {key}, which is taken as the label of the column at "
                f"position {found}, and not as a position. Write {text!r} to say so."
            )
        return found
    if is_position:
        return int(key)
    known = f"one of {labels}, or " if labels else ""
    raise ValueError(
        f"{name} names {key!r}, which the model was not fitted on. Use {known}a "
        f"position from 0 to {count - 1}."
    )


def _plain(labels: Sequence[Any]) -> list[Any]:
    return [int(a) if isinstance(a, Integral) else str(a) for a in labels]


def column_order(
    labels: Sequence[Any] | None, wanted: Sequence[Any] | None, name: str, owner: str
) -> list[int] | None:
    """Return where each wanted label is, or None if the columns stay as they are.

    `owner` leads up to the wanted labels in a message, as in "X has".
    """
    if labels is None or wanted is None:
        return None
    labels, wanted = _plain(labels), _plain(wanted)
    if labels == wanted:
        return None
    places = {label: j for j, label in enumerate(labels)}
    if len(labels) == len(places) == len(wanted) and places.keys() == set(wanted):
        return [places[label] for label in wanted]
    # Numbers are positions in a file, and name nothing.
    if any(all(isinstance(a, int) for a in some) for some in (labels, wanted)):
        return None
    remedy = f"Give it these names, or pass {name}.to_numpy() if the order is the same."
    if places.keys() < set(wanted) and name in ("jacobian", "targets"):
        remedy = "If the others are unknown, add them as NaN: .reindex(columns=...)."
    raise ValueError(f"{name} has the columns {labels} and {owner} {wanted}. {remedy}")


def matched(table: Any, wanted: Sequence[Any] | None, name: str, owner: str) -> Any:
    """Put the columns of a table, or of each row's own table, in the wanted order."""
    if isinstance(table, list | tuple):
        if wanted is None or not any(is_frame(a) or hasattr(a, "iloc") for a in table):
            return table
        return [_matched_row(row, wanted, name, owner) for row in table]
    reject_text(table, name)
    order = column_order(plain_labels_of(table), wanted, name, owner)
    return table if order is None else take_columns(table, order)


def _matched_row(row: Any, wanted: Sequence[Any], name: str, owner: str) -> Any:
    # A Series that stands for one row has the columns' names as its index.
    if hasattr(row, "iloc") and not is_frame(row):
        is_named = set(_plain(row.index)) == set(_plain(wanted))
        order = column_order(row.index, wanted, name, owner) if is_named else None
        return row if order is None else row.iloc[order]
    return matched(row, wanted, name, owner)


def aligned(table: Any, X: Any, name: str) -> Any:
    """Put a table of partials in X's order, and refuse rows with other labels."""
    if hasattr(table, "iloc") and hasattr(X, "iloc") and len(table) == len(X):
        theirs, ours = table.index.tolist(), X.index.tolist()
        is_unlabelled = theirs == list(range(len(X))) and set(theirs) != set(ours)
        if not (table.index.equals(X.index) or is_unlabelled):
            raise ValueError(
                f"{name} has another index than X, or X's index in another order. Pass "
                f"{name}.loc[X.index] to match rows by label, or {name}.to_numpy() to "
                "match them by position."
            )
    return matched(table, plain_labels_of(X), name, "X has")
