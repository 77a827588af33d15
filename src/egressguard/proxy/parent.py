"""A company's own proxy, through which everything leaves."""

import base64
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlsplit

from egressguard.core.errors import UsageError
from egressguard.destinations import is_address, is_public
from egressguard.proxy.settings import Settings


@dataclass(frozen=True, slots=True)
class Parent:
    host: str
    port: int
    headers: dict[str, str] = field(repr=False)
    takes_names: bool

    @classmethod
    def of(cls, settings: Settings) -> Self | None:
        written = settings.upstream_proxy
        if not written:
            if settings.upstream_proxy_by_name:
                raise UsageError("--upstream-proxy-by-name needs --upstream-proxy, which says where that proxy is")
            return None
        try:
            url = urlsplit(written if "://" in written else f"http://{written}")
            if url.scheme != "http" or not url.hostname:
                raise ValueError
            port = url.port or 80
        except ValueError:
            raise UsageError("--upstream-proxy: expected http://[USER:PASSWORD@]HOST:PORT") from None
        pair = base64.b64encode(f"{unquote(url.username or '')}:{unquote(url.password or '')}".encode()).decode()
        headers = {} if url.username is None else {"Proxy-Authorization": f"Basic {pair}"}
        return cls(url.hostname, port, headers, settings.upstream_proxy_by_name)

    @classmethod
    def for_webhook(cls, settings: Settings, host: str) -> Self | None:
        """A webhook that is plainly on this network is reached directly, unless the parent is to decide by name."""
        is_local = host == "localhost" or (is_address(host) and not is_public(host))
        return None if is_local and not settings.upstream_proxy_by_name else cls.of(settings)
