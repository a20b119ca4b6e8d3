"""A config's values in two forms: plain data for validation, and the objects that the user supplied."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from simstudy.engine.errors import ConfigError
from simstudy.engine.hashing import to_builtin


class ConfigMapping(dict[str, Any]):
    """A mapping converted to plain data. `supplied` has the same keys, with the unconverted values."""

    def __init__(self, source: Mapping[Any, Any]) -> None:
        self.supplied = {str(key): value for key, value in source.items()}
        if len(self.supplied) < len(source):
            [(name, _)] = Counter(map(str, source)).most_common(1)
            keys = " and ".join(repr(key) for key in source if str(key) == name)
            raise ConfigError(f"the keys {keys} of one mapping are both the name {name}: rename one")
        super().__init__({key: to_config_data(value) for key, value in self.supplied.items()})


def to_config_data(value: Any) -> Any:
    """Convert to mappings with text keys, lists and Python scalars."""
    value = to_builtin(value)
    if isinstance(value, Mapping):
        return ConfigMapping(value)
    if isinstance(value, list | tuple):
        return [to_config_data(item) for item in value]
    return value


def get_supplied(section: Any) -> Any:
    """Return a config mapping with its values as the user supplied them, and any other value as it is."""
    return section.supplied if isinstance(section, ConfigMapping) else section
