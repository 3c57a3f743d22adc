"""Finds out where a worker listens."""

import psutil

from ...util.addresses import is_loopback


def listens_on_loopback() -> bool:
    """BentoML hands a worker its socket, and doesn't say which address that is bound to."""
    sockets = psutil.Process().net_connections("tcp")
    hosts = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN and each.laddr]
    return bool(hosts) and all(map(is_loopback, hosts))
