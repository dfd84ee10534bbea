"""The lab's servers take no part of a request for the whole."""

import contextlib
import socket

import pytest

from tests.lab.webhook import Webhook


@pytest.mark.parametrize(
    "rest",
    [b"Content-Length: 3\r\n\r\n[1]", b"Transfer-Encoding: chunked\r\n\r\n2\r\n[1\r\n1\r\n]\r\n0\r\n\r\n"],
    ids=["with a length", "in chunks"],
)
def test_a_request_that_is_cut_at_any_byte_is_dropped(rest):
    request = b"POST / HTTP/1.1\r\nHost: a\r\n" + rest

    with contextlib.closing(Webhook()) as webhook:
        for size in range(len(request) + 1):
            with socket.create_connection(("127.0.0.1", webhook.port)) as client:
                client.sendall(request[:size])
                client.shutdown(socket.SHUT_WR)
                assert bool(client.recv(1000)) == (size == len(request))

    assert webhook.taken == [[1]]
