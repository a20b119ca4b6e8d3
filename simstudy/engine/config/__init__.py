"""Config parsing: YAML with line numbers, the keys that all studies share, and error messages."""

from simstudy.engine.config.document import ConfigDocument, read_document
from simstudy.engine.config.shared import StandardErrorTarget, StoppingRule, StudyConfig

__all__ = ["ConfigDocument", "StandardErrorTarget", "StoppingRule", "StudyConfig", "read_document"]
