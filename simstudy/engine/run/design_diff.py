"""Compares the requested design with the stored one, to find new, renamed and changed labels."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simstudy.engine.errors import StoreConflictError
from simstudy.engine.hashing import canonicalize
from simstudy.engine.labels import Label, format_label
from simstudy.engine.redaction.credentials import mask_json
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.study import Axis, Cell, Design, Scope, Study

Axes = dict[str, list[Label]]
Rename = tuple[str, Label, Label]
_ABSENT = object()


def get_label_key(label: Label) -> tuple[bool, Label]:
    """Return a hashable key that is equal for 1 and 1.0, but not for 1 and true."""
    return isinstance(label, bool), label


def _get_scope_key(scope: Scope, excluded_axis: str = "") -> tuple[str, frozenset[Any]]:
    return scope.category, frozenset(
        (axis, get_label_key(label)) for axis, label in scope.where if axis != excluded_axis
    )


def _to_stored_form(value: Any) -> Any:
    """Return canonical JSON data, with digests in place of URL credentials."""
    return mask_json(canonicalize(value), with_digest=True)


def _serialize_value(value: Any) -> str:
    return json.dumps(_to_stored_form(value), ensure_ascii=False)


@dataclass(frozen=True)
class Change:
    """A definition whose stored value `old` differs from the requested value `new`."""

    scope: Scope
    old: Any
    new: Any

    @property
    def is_edit(self) -> bool:
        return self.scope.category == "code"

    def __str__(self) -> str:
        where = ", ".join(f"{axis} {format_label(label)}" for axis, label in self.scope.where)
        differences = list(
            _find_differences(self.scope.category, canonicalize(self.old), canonicalize(self.new))
        )
        if self.is_edit:
            description = "edited: " + ", ".join(name.removeprefix("code.") for name, _, _ in differences)
        else:
            description = "; ".join(
                f"{name.removeprefix(self.scope.category + '.')} "
                f"was {_abbreviate_value(old)}, is now {_abbreviate_value(new)}"
                for name, old, new in differences
            )
        return f"{where}: {description}" if where else description


def _find_differences(name: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted({*old, *new}):
            yield from _find_differences(f"{name}.{key}", old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif _ABSENT in (old, new) or _serialize_value(old) != _serialize_value(new):
        yield name, old, new


def _abbreviate_value(value: Any) -> str:
    text = "not given" if value is _ABSENT else _serialize_value(value)
    return text if len(text) <= 120 else text[:119] + "…"


@dataclass(frozen=True)
class DesignDiff:
    """The difference between a requested design and a store.

    Attributes
    ----------
    design : Design
        The requested design.
    before : dict of str to list
        The stored axes after `renames`, with any new axis at its implied label.
    after : dict of str to list
        `before`, with the new labels appended.
    definitions : mapping of Scope to object
        The stored definitions, updated with the requested ones.
    renames : sequence of (axis, old label, new label)
    changes : sequence of Change
    """

    design: Design
    before: Axes
    after: Axes
    definitions: Mapping[Scope, Any]
    renames: Sequence[Rename] = ()
    changes: Sequence[Change] = ()

    def serialize_definitions(self) -> list[dict[str, Any]]:
        """Return `definitions` as the JSON data of the store's attribute."""
        return [
            {"aspect": scope.category, "where": canonicalize(scope.where), "value": _to_stored_form(value)}
            for scope, value in self.definitions.items()
        ]

    def locate_cells(self, cells: Sequence[Cell], axes: Axes) -> np.ndarray:
        """Return each cell's index in the flattened grid of `axes` (`before` or `after`), or -1."""
        indices, is_absent = np.zeros(len(cells), dtype=int), np.full(len(cells), not axes)
        for axis, labels in axes.items():
            column, positions = list(self.design.axes).index(axis), _index_labels(labels)
            axis_indices = np.array(
                [positions.get(get_label_key(cell.labels[column]), -1) for cell in cells], dtype=int
            )
            indices, is_absent = indices * len(labels) + axis_indices, is_absent | (axis_indices < 0)
        return np.where(is_absent, -1, indices)

    def iterate_affected_views(self, changes: Sequence[Change], values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield, for each change, a view of its cells in `values`, a column over the grid `before`."""
        grid = values.reshape([len(labels) for labels in self.before.values()])
        positions = {axis: _index_labels(labels) for axis, labels in self.before.items()}
        for change in changes:
            yield _select_scope(grid, positions, change.scope)


def _index_labels(labels: Sequence[Label]) -> dict[tuple[bool, Label], int]:
    return {get_label_key(label): position for position, label in enumerate(labels)}


def diff_designs(study: Study, store: StudyStore) -> DesignDiff:
    """Compare `study` with `store`. Raise `StoreConflictError` if their kinds or axes conflict."""
    if not store.exists:
        design = study.build_design(None)
        return DesignDiff(
            design, {}, {name: list(axis.labels) for name, axis in design.axes.items()}, design.definitions
        )
    if store.attrs["kind"] != study.kind:
        raise StoreConflictError(
            f"{store.backend.location} holds a {store.attrs['kind']} study: choose another store"
        )
    stored, renames = read_stored_design(store), []
    design = study.build_design(_attach_replicate_lookup(stored, store))
    while new_renames := list(_find_renames(stored, design)):
        stored = _apply_renames(stored, new_renames)
        renames += new_renames
        design = study.build_design(_attach_replicate_lookup(stored, store))
    before = _add_implied_axes(stored, design)
    after = {
        name: list({get_label_key(label): label for label in (*labels, *design.axes[name].labels)}.values())
        for name, labels in before.items()
    }
    definitions, changes = merge_definitions(stored.definitions, design.definitions)
    return DesignDiff(design, before, after, definitions, renames, changes)


def merge_definitions(
    old_definitions: Mapping[Scope, Any], new_definitions: Mapping[Scope, Any]
) -> tuple[dict[Scope, Any], list[Change]]:
    """Return `old_definitions` updated with `new_definitions`, and the changes that this makes."""
    definitions = {_get_scope_key(scope): (scope, value) for scope, value in old_definitions.items()}
    changes = []
    for scope, value in new_definitions.items():
        _, old = definitions.get(_get_scope_key(scope), (scope, value))
        if old is not value and _serialize_value(old) != _serialize_value(value):
            changes.append(Change(scope, old, value))
        definitions[_get_scope_key(scope)] = scope, value
    return dict(definitions.values()), changes


def read_stored_design(store: StudyStore) -> Design:
    """Return the axes and definitions that `store` records."""
    axes = {
        name: Axis(store.arrays[name].attrs["long_name"], mask_json(labels, with_digest=True))
        for name, labels in store.axes.items()
    }
    definitions = {
        Scope(record["aspect"], tuple(map(tuple, mask_json(record["where"], with_digest=True)))): record[
            "value"
        ]
        for record in store.get_json_attribute("definitions", [])
    }
    return Design(axes, definitions)


def _attach_replicate_lookup(stored: Design, store: StudyStore) -> Design:
    positions = {name: _index_labels(axis.labels) for name, axis in stored.axes.items()}
    grid = store.cells.attempted.reshape([len(axis.labels) for axis in stored.axes.values()])
    return replace(stored, has_replicates=lambda scope: bool(_select_scope(grid, positions, scope).any()))


def _select_scope(grid: np.ndarray, positions: Mapping[str, Mapping[Any, int]], scope: Scope) -> np.ndarray:
    """Return the view of the cells in `scope`. `positions` indexes the labels of each axis of `grid`."""
    spans = dict.fromkeys(positions, slice(None))
    for axis, label in scope.where:
        index = positions[axis].get(get_label_key(label))
        spans[axis] = slice(0) if index is None else slice(index, index + 1)
    return grid[tuple(spans.values())]


def _add_implied_axes(stored: Design, design: Design) -> Axes:
    if dropped := [name for name in stored.axes if name not in design.axes]:
        raise StoreConflictError(
            f"the store has the axis {dropped[0]!r} and the config does not: put it back, or use a new store"
        )
    order, requested_axes = list(stored.axes), list(design.axes)
    labels = {name: list(axis.labels) for name, axis in stored.axes.items()}
    for name in reversed(requested_axes):
        if name not in labels:
            if (implied := design.axes[name].implied_label) is None:
                raise StoreConflictError(
                    f"{name!r} is new, and the stored results have no value for it: "
                    "vary it through `scenarios`, or use a new store"
                )
            labels[name] = [implied]
            order.insert(order.index(requested_axes[requested_axes.index(name) + 1]), name)
    return {name: labels[name] for name in order}


def _get_label_definitions(design: Design, axis: str, other: Design) -> dict[Label, dict[Any, str]]:
    """Return the serialized definitions, by scope, of each label of `axis` that `other` lacks."""
    other_labels = _index_labels(other.axes[axis].labels)
    definitions: dict[Label, dict[Any, str]] = {
        label: {} for label in design.axes[axis].labels if get_label_key(label) not in other_labels
    }
    for scope, value in design.definitions.items():
        if scope.category in (axis, "code") and (label := dict(scope.where).get(axis)) in definitions:
            definitions[label][_get_scope_key(scope, excluded_axis=axis)] = _serialize_value(value)
    return definitions


def _find_renames(stored: Design, design: Design) -> Iterator[Rename]:
    """Match each added label with a removed one that has the same definitions."""
    for axis in (name for name in stored.axes if name in design.axes):
        removed = _get_label_definitions(stored, axis, design)
        if not removed:
            continue
        by_definition: dict[tuple[Any, str], list[Label]] = {}
        for label, label_definitions in removed.items():
            for pair in label_definitions.items():
                by_definition.setdefault(pair, []).append(label)
        for label, new in _get_label_definitions(design, axis, stored).items():
            candidates = (
                old for pair in new.items() if pair[0][0] == axis for old in by_definition.get(pair, ())
            )
            for old in candidates:
                if old in removed and all(
                    new.get(key, value) == value for key, value in removed[old].items()
                ):
                    del removed[old]
                    yield axis, old, label
                    break


def _apply_renames(stored: Design, renames: Sequence[Rename]) -> Design:
    names = {(axis, get_label_key(old)): new for axis, old, new in renames}

    def rename_label(axis: str, label: Label) -> Label:
        return names.get((axis, get_label_key(label)), label)

    axes = {
        name: replace(axis, labels=[rename_label(name, label) for label in axis.labels])
        for name, axis in stored.axes.items()
    }
    definitions = {
        Scope(scope.category, tuple((axis, rename_label(axis, label)) for axis, label in scope.where)): value
        for scope, value in stored.definitions.items()
    }
    return Design(axes, definitions)
