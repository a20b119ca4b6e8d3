"""Writing a report or a plot to a file."""

from pathlib import Path

from simstudy.engine.errors import InvalidArgumentError


def write_file(path: Path, content: bytes) -> None:
    """Write `content` to `path`, creating its parent directories."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InvalidArgumentError(f"cannot write output {path}: {error.strerror}") from None
