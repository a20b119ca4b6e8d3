"""Parses time limits. `pandas.Timedelta` would read "90" as nanoseconds and "1,5h" as 15 hours."""

import math
import re

from simstudy.engine.errors import InvalidArgumentError

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_TERM = r"(\d+(?:\.\d+)?)(min|[smhd]|$)"


def parse_duration(value: float | str, parameter: str) -> float:
    """Return `value` in seconds. Raise an `InvalidArgumentError` naming `parameter` if it is malformed."""
    text = str(value).lower().replace(" ", "")
    if clock := re.fullmatch(r"(\d+):(\d\d):(\d\d)", text):
        text = "{}h{}m{}s".format(*clock.groups())
    terms = re.findall(_TERM, text) if re.fullmatch(f"(?:{_TERM})+", text) else []
    seconds = math.fsum(float(number) * _UNIT_SECONDS[unit] for number, unit in terms)
    # In "1h30", the last number may be minutes or seconds.
    is_ambiguous = len(terms) > 1 and not terms[-1][1]
    if seconds <= 0 or is_ambiguous:
        raise InvalidArgumentError(
            f"{parameter} must be a positive duration such as 90s, 45m, 1h30m, 3d or 01:30:00, got {value!r}"
        )
    return seconds
