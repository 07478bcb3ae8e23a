"""Proxies and a TLS certificate, all on loopback. A proxy maps names to ports and resolves none."""

import base64
import datetime
import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def certificate(folder, *names):
    """A self-signed certificate for these names and 127.0.0.1: its file, and a server's context."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name.from_rfc4514_string("CN=botpost test")
    covered = [*map(x509.DNSName, names), x509.IPAddress(ip_address("127.0.0.1"))]
    day = datetime.timedelta(days=1)
    signed = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(covered), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, folder / "certificate.pem"
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(signed.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return path, context


class _Tunnel(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        with suppress(OSError):
            granted, name, login = self.socks5() if self.server.socks else self.http()
            self.server.asked.append((name, login))
            with socket.create_connection(("127.0.0.1", self.server.ports[name])) as far:
                self.request.sendall(granted)
                other = {far: self.request, self.request: far}
                while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                    other[ready].sendall(data)

    def counted(self):
        return self.rfile.read(self.rfile.read(1)[0])

    def socks5(self):
        if self.rfile.read(1) != b"\5":
            raise ConnectionError
        login = None
        if 2 in self.counted():
            self.request.sendall(b"\5\2")
            self.rfile.read(1)
            login = f"{self.counted().decode()}:{self.counted().decode()}"
            self.request.sendall(b"\1\0")
        else:
            self.request.sendall(b"\5\0")
        assert self.rfile.read(4) == b"\5\1\0\3", "the proxy must be given a name"
        name = self.counted().decode()
        self.rfile.read(2)
        return b"\5\0\0\1" + bytes(6), name, login

    def http(self):
        if self.rfile.read(1) != b"C":
            raise ConnectionError
        name, login = self.rfile.readline().split()[1].decode().partition(":")[0], None
        while line := self.rfile.readline().strip():
            if line.lower().startswith(b"proxy-authorization"):
                login = base64.b64decode(line.split()[-1]).decode()
        return b"HTTP/1.1 200 OK\r\n\r\n", name, login


class Proxy(socketserver.ThreadingTCPServer):
    """`kind` is `http`, `https` or `socks5`. `asked` lists each tunnel's host name and login."""

    daemon_threads = True

    def __init__(self, kind, ports, context):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        if kind == "https":
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.socks, self.ports, self.asked = kind == "socks5", ports, []
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
