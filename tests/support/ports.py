"""Loopback ports for programs that cannot pick their own."""

import socket

_ports = iter(range(20000, 32000))


def free_port():
    """Below the range from which the kernel numbers outgoing connections, so it stays free while a program starts."""
    for port in _ports:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise RuntimeError("no free port")
