"""The patch of tornado's `close_fd`, which keeps a broken TLS connection from closing the others."""

import asyncio
import socket
import ssl
from unittest import mock

import pytest
from distributed import Security
from distributed.comm import CommClosedError, connect, listen
from tornado.iostream import SSLIOStream

from simstudy.engine.cluster.tls import patch_tornado_ssl_close


async def read_after_peer_failure():
    security, accepted = Security.temporary(), asyncio.Queue()
    async with listen("tls://127.0.0.1:0", accepted.put, **security.get_listen_args("scheduler")) as server:
        pairs = [
            (
                await connect(server.contact_address, **security.get_connection_args("worker")),
                await accepted.get(),
            )
            for _ in range(2)
        ]
        (dead, to_dead), (alive, to_alive) = pairs
        try:
            dead.abort()
            with pytest.raises(CommClosedError):
                for _ in range(1000):
                    await to_dead.write("ping")
            return (await asyncio.gather(to_alive.read(), alive.write("message")))[0]
        finally:
            for comm in (to_dead, alive, to_alive):
                comm.abort()


def test_write_to_dead_peer_leaves_other_connections_open():
    patch_tornado_ssl_close()
    assert asyncio.run(read_after_peer_failure()) == "message"


def test_tornado_closes_tls_stream_through_patched_close_fd():
    async def close_stream():
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls_socket = context.wrap_socket(socket.socket(), server_hostname="localhost")
        SSLIOStream(tls_socket).close()
        return tls_socket

    patch_tornado_ssl_close()
    with mock.patch.object(ssl.SSLContext, "set_ciphers", side_effect=ssl.SSLError) as set_ciphers:
        tls_socket = asyncio.run(close_stream())
    set_ciphers.assert_called_once_with("")
    assert tls_socket.fileno() == -1


def test_set_ciphers_rejects_empty_list():
    """The patch relies on this error to clear OpenSSL's error queue."""
    with pytest.raises(ssl.SSLError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("")
