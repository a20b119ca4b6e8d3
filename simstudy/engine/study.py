"""The protocols that a kind of study implements, and the records that it exchanges with the engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from simstudy.engine.config import StudyConfig
from simstudy.engine.config.shared import MAX_REPLICATES
from simstudy.engine.labels import Label
from simstudy.engine.metrics import Metric
from simstudy.engine.redaction.excerpts import SourceFile

CellAttribute = float | str | bool


@dataclass(frozen=True)
class AttributeSpec:
    """A variable of the dataset, with one value for each cell."""

    long_name: str
    dtype: type = float


@dataclass(frozen=True)
class Axis:
    """A dimension of the grid of cells."""

    long_name: str
    labels: Sequence[Label]
    # The label of the cells in a store that lacks this axis. With None, such a store raises an error.
    implied_label: Label | None = None


@dataclass(frozen=True)
class Coordinate:
    """An auxiliary coordinate for some labels of an axis, such as a point's position on a grid."""

    axis: str
    # For an argument of the axis `scenario`, its name. The variable's name may end in extra underscores.
    long_name: str
    # None marks a label that has no value.
    values: Mapping[Label, Label | None]


@dataclass(frozen=True)
class Scope:
    """Identifies one category of definition for the cells with the labels in `where`.

    `Scope("seed")` covers every cell. A category named after an axis defines that axis's label, which is how
    a renamed label is detected. The category "code" maps user-defined functions, constants and files to
    their digests.
    """

    category: str
    where: tuple[tuple[str, Label], ...] = ()


@dataclass(frozen=True)
class Design:
    """The axes in order, with "estimator" last, and the replicates' dependencies as canonical JSON."""

    axes: Mapping[str, Axis]
    definitions: Mapping[Scope, Any]
    coordinates: Mapping[str, Coordinate] = field(default_factory=dict)
    # JSON that determines the cell attribute named by a scope's category. Replicates do not depend on it.
    settings: Mapping[Scope, Any] = field(default_factory=dict)
    # In a stored design, whether any cell in a scope has a replicate.
    has_replicates: Callable[[Scope], bool] = field(default=lambda scope: True, compare=False)


@dataclass(frozen=True, slots=True)
class Cell:
    """One combination of labels, with one label for each axis."""

    labels: tuple[Label, ...]
    # Cells with the same key share their random data, and are prepared and simulated together.
    data_key: str = ""
    # The study-specific input of `prepare_cells`.
    spec: Any = None
    # JSON that cell attributes depend on and replicates do not. A change recomputes attributes and metrics.
    settings: Any = None
    # Non-empty if the config excludes this cell.
    skip_reason: str = ""
    # Lowers the config's fixed replicate count for this cell. With 0, the cell is only prepared.
    max_replicates: int = MAX_REPLICATES
    # Changes with the definition of the cell's per-replicate truth. Empty if it has none.
    truth_digest: str = ""
    # Set by the engine to compute that truth without calling the estimator.
    is_truth_only: bool = False


@dataclass(frozen=True)
class PreparedCell:
    """A cell's attributes, and its input to `simulate_replicates`. `plan` is None if it is unsupported."""

    cell_attributes: Mapping[str, CellAttribute]
    plan: Any = None
    note: str = ""


@dataclass(frozen=True)
class Incident:
    """An error or a warning in one replicate of one cell. An error fails that replicate."""

    cell: int
    replicate: int
    kind: Literal["error", "warning"]
    message: str
    traceback: str = ""
    # Whether the store lists the replicate, which lets a merge take some replicates and not others.
    is_listed: bool = False
    # Identifies a call that several cells share, so that its incidents are counted once.
    shared_call: str = ""
    # Whether the exception's type, such as NameError, points to a mistake in the code and not to the data.
    is_code_error: bool = False


@dataclass(frozen=True)
class OutputBatch:
    """Outputs of shape (cells, replicates), NaN where missing. `Incident.cell` is a row index."""

    outputs: Mapping[str, np.ndarray]
    incidents: Sequence[Incident] = ()
    # Time spent in each cell's estimator, where the study measures it.
    seconds: np.ndarray | None = None


class Simulator(Protocol):
    """The part of a study that is serialized and sent once to each worker."""

    @property
    def runs_user_code(self) -> bool:
        """If true, workers are single-threaded processes, and a smoke test precedes creating a store."""

    @property
    def block_size(self) -> int:
        """Replicates are cheapest in whole blocks of this many. Any range must still work."""

    def prepare_cells(self, cells: Sequence[Cell]) -> list[PreparedCell]:
        """Return one result for each of `cells`, which all have the same `data_key`."""

    def simulate_replicates(
        self, plans: Sequence[Any], replicates: range, debug: bool = False
    ) -> OutputBatch:
        """Compute some replicates of cells that share their data.

        Parameters
        ----------
        plans : sequence
            `PreparedCell.plan` of each cell.
        replicates : range
            The replicate indices.
        debug : bool
            Propagate exceptions instead of recording them as incidents.

        Returns
        -------
        OutputBatch
            Arrays of shape (len(plans), len(replicates)). Each value depends only on its plan and replicate.
        """


class Study(Protocol):
    """A validated config as the driver sees it. Each kind of study implements this protocol."""

    @property
    def kind(self) -> str: ...

    @property
    def config(self) -> StudyConfig: ...

    @property
    def simulator(self) -> Simulator: ...

    @property
    def cell_attributes(self) -> Mapping[str, AttributeSpec]:
        """The variables that `prepare_cells` fills."""

    @property
    def outputs(self) -> Mapping[str, str]:
        """Long names of the outputs known before running. A batch may contain additional ones."""

    @property
    def metrics(self) -> Sequence[Metric]:
        """The metrics that the config requests."""

    @property
    def builtin_metrics(self) -> Mapping[str, Metric]:
        """The metrics that a stopping rule or the store can name without the config requesting them."""

    @property
    def libraries(self) -> Sequence[str]:
        """Installed distributions, besides simstudy and NumPy, that the numbers depend on."""

    @property
    def sources(self) -> Mapping[str, SourceFile]:
        """Users' source files, by relative path, for the store's provenance."""

    def build_design(self, stored: Design | None) -> Design:
        """Return the requested design. Its definitions also cover stored cells with the config's labels."""

    def list_cells(self, design: Design) -> list[Cell]:
        """Return a cell for every combination of the design's labels, without preparing any."""

    def restore_cell(
        self, labels: Mapping[str, Label], design: Design, definitions: Mapping[Scope, Any]
    ) -> Cell | None:
        """Rebuild a stored cell that the config omits, for a replay. Return None if that is not possible.

        `labels` has one label for each axis, and `definitions` includes the stored ones.
        """
