"""Which proxy reaches a host, and which certificates are trusted: one rule for HTTP and sockets."""

import ssl
from functools import cache
from ipaddress import ip_address
from urllib.request import getproxies, proxy_bypass

import httpx

from botpost.provider import NotSent
from botpost.providers.outcomes import Failure

CONNECT_SECONDS = 10

_PROXY_PORTS = {"http": 80, "https": 443, "socks5": 1080}


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@cache
def tls() -> ssl.SSLContext:
    """Trusts `SSL_CERT_FILE` or `SSL_CERT_DIR` where one is set, and otherwise certifi's list."""
    try:
        return httpx.create_ssl_context()
    except OSError:
        raise Failure(NotSent("bad-certificate-file")) from None


def proxy_for(url: httpx.URL) -> httpx.URL | None:
    """The first that is set of the `https`, `all` and `socks` proxies, or None to go direct.

    They come from the environment or the system's settings. The scheme returned is `http`,
    `https` or `socks5`. A setting that cannot be used fails, so that nothing goes round it.
    """
    if is_loopback(url.host) or proxy_bypass(f"{url.host}:{url.port or 443}"):
        return None
    settings = getproxies()
    kind = next((kind for kind in ("https", "all", "socks") if settings.get(kind)), None)
    if kind is None:
        return None
    scheme, _, address = settings[kind].strip().rpartition("://")
    scheme = scheme.lower() or "http"
    # macOS writes its SOCKS proxy as http://. The proxy always resolves the name, as in socks5h.
    if scheme in ("socks", "socks5h") or (kind, scheme) == ("socks", "http"):
        scheme = "socks5"
    try:
        proxy = httpx.URL(f"{scheme}://{address}")
        if scheme in _PROXY_PORTS and proxy.host and 0 < proxy_port(proxy) < 2**16:
            return proxy
    except (httpx.InvalidURL, ValueError):
        pass
    raise Failure(NotSent("bad-proxy-setting"))


def proxy_port(proxy: httpx.URL) -> int:
    return proxy.port or _PROXY_PORTS[proxy.scheme]


def unreachable(error: Exception, proxy: httpx.URL | None) -> Failure:
    """For a connection that never opened. The error's own text can hold an address."""
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return Failure(NotSent("bad-certificate"))
    return Failure(NotSent("connect-failed" if proxy is None else "proxy-failed"))
