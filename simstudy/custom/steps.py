"""The graph of steps: each step and estimator names at most one step as its `input`."""

from collections.abc import Iterator
from typing import Any

from simstudy.custom.config import CustomConfig, Estimator
from simstudy.engine.config.document import KeyPath
from simstudy.engine.errors import format_suggestion


def get_options(config: CustomConfig, entry: Estimator) -> dict[str, Any]:
    """Return the options of a step or an estimator. `input` is one only in a study without steps."""
    options = entry.model_extra or {}
    return {key: value for key, value in options.items() if key != "input"} if config.steps else options


def _get_input(config: CustomConfig, entry: Estimator) -> Any:
    return (entry.model_extra or {}).get("input") if config.steps else None


def list_upstream_steps(config: CustomConfig, entry: Estimator) -> list[str]:
    """Return the steps that `entry` depends on, first to last. The graph must be valid."""
    name = _get_input(config, entry)
    return [] if name is None else [*list_upstream_steps(config, config.steps[name]), name]


def find_step_problems(config: CustomConfig) -> Iterator[tuple[KeyPath, str]]:
    """Yield the key path and message of each unknown step and each cycle."""
    for section, entries in (("steps", config.steps), ("estimators", config.estimators)):
        for name, entry in entries.items():
            step = _get_input(config, entry)
            if step is not None and not (isinstance(step, str) and step in config.steps):
                hint = format_suggestion(str(step), config.steps)
                yield (section, name, "input"), f"should name one step, got {step!r}; {hint}"
    for name in config.steps:
        path = [name]
        while isinstance(step := _get_input(config, config.steps[path[-1]]), str) and step in config.steps:
            if step in path:
                if step == name == min(path):
                    yield ("steps", name, "input"), f"the steps form a cycle: {' → '.join([*path, name])}"
                break
            path.append(step)
