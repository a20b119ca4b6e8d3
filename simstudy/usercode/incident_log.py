"""The errors and warnings of one batch of calls, in which a replicate may run more than once."""

from collections.abc import Collection, Sequence
from typing import Literal

from simstudy.engine.study import Incident


class IncidentLog:
    """Incidents by replicate. A message is kept once for each cell and replicate."""

    def __init__(self) -> None:
        self._by_replicate: dict[int, dict[tuple[int, str, str], Incident]] = {}

    def record_incident(
        self,
        cells: Sequence[int],
        replicate: int,
        kind: Literal["error", "warning"],
        message: str,
        traceback: str = "",
        is_code_error: bool = False,
    ) -> None:
        """Record an error or a warning for each row in `cells`."""
        incidents = self._by_replicate.setdefault(replicate, {})
        for cell in cells:
            incident = Incident(cell, replicate, kind, message, traceback, is_code_error=is_code_error)
            incidents.setdefault((cell, kind, message), incident)

    def discard_incidents(self, cells: Collection[int], replicate: int) -> None:
        """Remove the incidents of the rows `cells` in one replicate."""
        incidents = self._by_replicate.get(replicate, {})
        self._by_replicate[replicate] = {
            key: incident for key, incident in incidents.items() if incident.cell not in cells
        }

    def discard_replicate(self, replicate: int) -> None:
        """Remove all incidents of a replicate that is about to run again."""
        self._by_replicate.pop(replicate, None)

    def list_incidents(self) -> list[Incident]:
        """Return all incidents, ordered by replicate."""
        return [incident for _, group in sorted(self._by_replicate.items()) for incident in group.values()]

    def get_errors(self, replicate: int) -> dict[int, Incident]:
        """Return one replicate's errors by cell."""
        incidents = self._by_replicate.get(replicate, {}).values()
        return {incident.cell: incident for incident in incidents if incident.kind == "error"}
