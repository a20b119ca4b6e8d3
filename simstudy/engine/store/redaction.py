"""The source text that a store records, and the redaction of stores that recorded whole files.

Such an unredacted store has the attribute `sources` without `source_digests`.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
lazy import xarray

from simstudy.engine import incidents
from simstudy.engine.hashing import compute_digest
from simstudy.engine.redaction.credentials import mask_credentials, mask_json
from simstudy.engine.redaction.excerpts import SourceFile, extract_excerpts, merge_excerpts
from simstudy.engine.redaction.messages import MessageMask, find_string_literals

_NOTE_VARIABLES = ("note", "study_note")


def is_unredacted(attributes: Mapping[str, Any]) -> bool:
    """Return whether a store's root attributes hold whole source files."""
    return "sources" in attributes and "source_digests" not in attributes


def has_source_changed(attributes: Mapping[str, Any], sources: Mapping[str, SourceFile]) -> bool:
    """Return whether any of `sources` is new to a store with these attributes, or differs in any way."""
    if is_unredacted(attributes):
        digests = _compute_digests(_load_record(attributes, "sources"))
    else:
        digests = _load_record(attributes, "source_digests")
    return any(digests.get(path) != source.digest for path, source in sources.items())


def build_source_records(
    attributes: Mapping[str, Any], sources: Mapping[str, SourceFile], omitted_code: Iterable[str]
) -> dict[str, dict[str, str]]:
    """Return the records `sources` and `source_digests` for a run of `sources`.

    Of the stored text, only what `omitted_code` reaches is kept: the names of the functions whose
    cells are in the store but not in the config.
    """
    excerpts = {path: source.excerpt for path, source in sources.items() if source.excerpt}
    # The stored text holds only reached code, so an unqualified name may match in any file.
    names = (name if "." in name else f"__main__.{name}" for name in omitted_code)
    previous = extract_excerpts(_load_record(attributes, "sources"), _split_qualified_names(names))
    for path, text in previous.items():
        excerpts[path] = merge_excerpts(excerpts.get(path, ""), text)
    return {"sources": excerpts, "source_digests": {path: source.digest for path, source in sources.items()}}


def mask_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a JSON config without URL credentials, and without the options of its store's URL."""
    masked = dict(mask_json(config))
    if "://" in (masked.get("store") or ""):
        masked["store"] = masked["store"].partition("?")[0]
    return masked


class StoreRedaction:
    """The redacted form of an unredacted store, computed from its root attributes alone.

    Attributes
    ----------
    attributes : dict of str to str
        The root attributes to replace.
    """

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        sources, config = _load_record(attributes, "sources"), _load_record(attributes, "config")
        references = list(_find_references(config))
        for definition in _load_record(attributes, "definitions"):
            if definition["aspect"] == "code":
                references += _split_qualified_names(definition["value"])
        excerpts = extract_excerpts(sources, references)
        literals = (literal for text in sources.values() for literal in find_string_literals(text))
        self._message_mask = MessageMask(literals, excerpts)
        records = {
            "sources": excerpts,
            "source_digests": _compute_digests(sources),
            "config": mask_config(config),
            "runs": mask_json(_load_record(attributes, "runs")),
            "axes": mask_json(_load_record(attributes, "axes"), with_digest=True),
            "definitions": mask_json(_load_record(attributes, "definitions"), with_digest=True),
        }
        self.attributes = {name: json.dumps(record) for name, record in records.items()}

    def redact_variable(self, name: str, values: np.ndarray) -> np.ndarray:
        """Return the redacted values of the string variable or coordinate `name`."""
        texts = values.ravel().tolist()
        redacted = {text: self._redact_text(name, text) for text in set(texts)}
        return np.array([redacted[text] for text in texts], dtype=object).reshape(values.shape)

    def _redact_text(self, name: str, text: str) -> str:
        if name == "incidents":
            return incidents.redact_record(text, self._message_mask)
        if name in _NOTE_VARIABLES:
            return self._message_mask.redact_text(text)
        return mask_credentials(text, with_digest=True)


def redact_dataset(dataset: xarray.Dataset) -> xarray.Dataset:
    """Return the dataset of an unredacted store with the text that its next run will write."""
    redaction = StoreRedaction(dataset.attrs)
    redacted = dataset.assign_attrs(redaction.attributes)
    for name, variable in dataset.variables.items():
        if variable.dtype.kind in "OTU":
            values = redaction.redact_variable(str(name), variable.values)
            if (values != variable.values).any():
                redacted[name] = (variable.dims, values, variable.attrs)
    return redacted


def _load_record(attributes: Mapping[str, Any], name: str) -> Any:
    return json.loads(attributes.get(name, "{}"))


def _compute_digests(sources: Mapping[str, str]) -> dict[str, str]:
    return {path: compute_digest(text) for path, text in sources.items()}


def _split_qualified_names(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    for qualified_name in names:
        module, _, name = qualified_name.partition(".")
        yield module, name.partition(".")[0]


def _find_references(value: Any) -> Iterator[tuple[str, str]]:
    """Yield the module and name of each `file.py:name` or `package.module:name` in a JSON config."""
    if isinstance(value, str):
        module, _, name = value.rpartition(":")
        yield module.removesuffix(".py").rpartition("/")[2], name.partition(".")[0]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_references(item)
