"""Masks the credentials in URLs: the user information, and query parameters such as `token`."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

MASK = "***"
SECRET_NAME = re.compile(
    r"pass(?:w|phrase|code)|secret|token|credential|signature|apikey"
    r"|(?<![a-z])(?:pass|pwd?|key|sig|auth)(?![a-z])",
    re.IGNORECASE,
)

_AFTER_SCHEME = re.compile(r"(?<=://)(?:(?!://)\S)+")
# An unescaped password may contain `/` or `@`. A port number before a path is not a password.
_USER_INFORMATION = re.compile(r"""^(?:[^/:\[]*:(?!\d+/).*|[^/'"]+)(?=@)""")
_QUERY_PARAMETER = re.compile(r"""(?<=[?&;#])([\w.-]+)=([^&;#,'"\])]+)""")
_MASKED = re.compile(rf"{re.escape(MASK)}[0-9a-f]*")


def mask_credentials(text: str, *, with_digest: bool = False) -> str:
    """Replace the credentials of each URL in `text` by `***`. Masking twice changes nothing further.

    Parameters
    ----------
    text : str
        Any text.
    with_digest : bool
        Append a digest of each credential, so that labels and definitions which differ stay different.
    """
    if "://" not in text:
        return text

    def mask_value(value: str) -> str:
        if _MASKED.fullmatch(value):
            return value
        if with_digest:
            return MASK + hashlib.sha256(value.encode(errors="backslashreplace")).hexdigest()[:12]
        return MASK

    def mask_parameter(match: re.Match[str]) -> str:
        return f"{match[1]}={mask_value(match[2])}" if SECRET_NAME.search(match[1]) else match[0]

    def mask_url(match: re.Match[str]) -> str:
        url = _USER_INFORMATION.sub(lambda user: mask_value(user[0]), match[0])
        return _QUERY_PARAMETER.sub(mask_parameter, url)

    return _AFTER_SCHEME.sub(mask_url, text)


def mask_json(value: Any, *, with_digest: bool = False) -> Any:
    """Apply `mask_credentials` to every string and key in JSON data."""
    if isinstance(value, str):
        return mask_credentials(value, with_digest=with_digest)
    if isinstance(value, Mapping):
        return {
            mask_json(key, with_digest=True): mask_json(item, with_digest=with_digest)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [mask_json(item, with_digest=with_digest) for item in value]
    return value
