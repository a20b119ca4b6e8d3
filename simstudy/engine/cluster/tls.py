"""Keeps one broken TLS connection from closing all the others of its thread.

CPython leaves a socket's error in OpenSSL's queue, where the next read of any socket finds it:
https://github.com/python/cpython/issues/148594. Dask has all its connections in one thread.
"""

import ssl
from contextlib import suppress
from functools import cache

from tornado.iostream import IOStream, SSLIOStream


@cache
def patch_tornado_ssl_close() -> None:
    """Clear OpenSSL's error queue whenever this process closes a TLS stream, even one already open."""
    close_fd, scratch_context = SSLIOStream.close_fd, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def clear_errors_and_close(self: IOStream) -> None:
        # `ssl` has no call that empties the queue, but does empty it when it rejects a cipher list.
        with suppress(ssl.SSLError):
            scratch_context.set_ciphers("")
        close_fd(self)

    SSLIOStream.close_fd = clear_errors_and_close  # type: ignore[method-assign]


def dask_setup(_: object) -> None:
    """Apply the patch under `dask scheduler --preload simstudy.engine.cluster.tls`."""
    patch_tornado_ssl_close()
