"""Keeps a program from the docs on loopback. With this folder on its path, Python loads it."""

import socket


class LeftLoopback(BaseException):
    """No `Exception`, which an adapter would take for an outage and retry."""


def _check(host):
    if host != "127.0.0.1":
        raise LeftLoopback(host)


def confine(patch, network=socket):
    look_up, connect = network.getaddrinfo, network.socket.connect

    def checked_look_up(host, *args, **options):
        _check(host)
        return look_up(host, *args, **options)

    def checked_connect(self, address):
        _check(address[0])
        return connect(self, address)

    patch(network, "getaddrinfo", checked_look_up)
    patch(network.socket, "connect", checked_connect)


if __name__ == "sitecustomize":
    confine(setattr)
