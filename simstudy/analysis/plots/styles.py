"""Each estimator's colour and marker."""

from collections import defaultdict
from typing import Any

import xarray as xr

from simstudy.analysis.cells import STORED_ORDER
from simstudy.analysis.study_kinds import get_study_kind

GREY = "#555555"

# Okabe and Ito's palette, with a dark red in place of their yellow, which is faint on white.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255")
_MARKERS = "os^Dv<>PXph*"


def assign_estimator_styles(dataset: xr.Dataset) -> dict[str, dict[str, Any]]:
    """Return line properties by estimator and by family of estimators, the same for any selection of cells.

    If there are more estimators than colours, the members of a family share a colour.
    """
    estimators = [str(label) for label in dataset.encoding[STORED_ORDER]["estimator"]]
    get_family = get_study_kind(dataset).get_estimator_family
    colour_groups = defaultdict(list)
    for label in estimators:
        colour_groups[get_family(label) if len(estimators) > len(_COLOURS) else label].append(label)
    styles = {}
    for group_index, labels in enumerate(colour_groups.values()):
        for member_index, label in enumerate(labels):
            marker = _MARKERS[(group_index + member_index) % len(_MARKERS)]
            styles[label] = {
                "color": _COLOURS[group_index % len(_COLOURS)],
                "marker": marker,
                "markersize": 4,
            }
    # A family has the style of its first member.
    return {get_family(label): styles[label] for label in reversed(estimators)} | styles
