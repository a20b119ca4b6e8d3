"""Invalidates a changed setting, such as a truth or a level, in the stored cells that the config omits.

Those cells keep their replicates. The config gives no new value for them, so the attribute is cleared.
"""

import numpy as np

from simstudy.engine.hashing import compute_digest
from simstudy.engine.labels import format_label
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.study import Design, Scope

# Replaces a changed setting's digest until a run completes, so that a run after a kill sees the change too.
PENDING = "unsettled"
_NOTE = "a setting changed while the config omitted this cell: request it again to restore its values"


def _format_scope(scope: Scope) -> str:
    return format_label([scope.category, *(label for _, label in scope.where)])


def list_changed_settings(design: Design, store: StudyStore) -> list[str]:
    """Return the names of the settings for which `store` has another value."""
    digests = store.get_json_attribute("settings", {})
    new_digests = {
        _format_scope(scope): compute_digest(setting) for scope, setting in design.settings.items()
    }
    return [key.strip("()") for key, digest in new_digests.items() if digests.get(key, digest) != digest]


def invalidate_changed_settings(design: Design, store: StudyStore, requested_cells: np.ndarray) -> None:
    """Clear each changed setting, and the metrics, in the cells with replicates not in `requested_cells`."""
    digests = store.get_json_attribute("settings", {})
    is_omitted = store.cells.attempted > 0
    is_omitted[requested_cells] = False
    for scope, setting in design.settings.items():
        key, digest = _format_scope(scope), compute_digest(setting)
        if digests.setdefault(key, digest) == digest:
            continue
        digests[key] = PENDING
        in_scope, where = np.zeros(store.shape, dtype=bool), dict(scope.where)
        selection = (
            labels.index(where[axis]) if axis in where else slice(None) for axis, labels in store.axes.items()
        )
        in_scope[tuple(selection)] = True
        is_outdated = in_scope.ravel() & is_omitted
        store.cells.invalidate_metrics(is_outdated)
        store.cells.invalidate_preparation(is_outdated, [scope.category], _NOTE)
    if digests:
        store.set_json_attributes(settings=digests)


def record_applied_settings(design: Design, store: StudyStore) -> None:
    """Replace `PENDING` by the settings' digests. Call when a run has completed."""
    if design.settings:
        digests = {
            _format_scope(scope): compute_digest(setting) for scope, setting in design.settings.items()
        }
        store.set_json_attributes(settings=store.get_json_attribute("settings", {}) | digests)
