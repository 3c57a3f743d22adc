"""Addresses to listen on."""

import ipaddress
import os
import socket

from ..errors import InvalidRequest


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def free_address(host: str, port: int) -> str:
    """The host's IP address, once it is known that we can listen there."""
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        socket.create_server(address[:2], family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise InvalidRequest(f"Can't listen on {host} port {port}: {cause}.") from error
    return str(address[0])
