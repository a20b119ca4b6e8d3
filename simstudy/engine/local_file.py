"""A large file that is sent to workers by path on the driver's machine, and otherwise by content."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle


@dataclass(frozen=True)
class LocalFile:
    """A file that does not change while a study runs."""

    path: Path


class RemotePickler(cloudpickle.Pickler):
    """Pickles each `LocalFile` as its bytes."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is LocalFile:
            return bytes, (value.path.read_bytes(),)
        return super().reducer_override(value)
