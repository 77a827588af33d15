"""egressguard under `mitmdump -s`: it takes over each connection that mitmdump accepts."""

import asyncio
import os
import signal
import threading
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NoReturn

from mitmproxy import connection, ctx
from mitmproxy.addonmanager import Loader
from mitmproxy.proxy.mode_specs import ProxyMode

from egressguard.audit.shipping import collector_or_warning
from egressguard.core import log
from egressguard.core.errors import UsageError
from egressguard.destinations import normalize_host
from egressguard.proxy.flows import FlowViewer
from egressguard.proxy.server.setup import Setup
from egressguard.proxy.server.worker import Worker
from egressguard.proxy.settings import Settings
from egressguard.proxy.wire.link import Link
from egressguard.proxy.wire.takeover import take_over
from egressguard.state.folder import default_state_dir

_OPTIONS = (
    "policy",
    "state_dir",
    "audit_log",
    "resolve",
    "upstream_ca",
    "upstream_proxy",
    "keys_dir",
    "ca_cert",
    "ca_key",
    "store",
)
_YES = ("1", "true", "t", "yes", "y", "on")
# Each promises something that enforcement can't allow. They would have no effect, but silence would mislead.
_UNSAFE_OPTIONS = (
    "allow_hosts",
    "emudhra",
    "emudhra_old",
    "ignore_hosts",
    "proxyauth",  # Proxy-Authorization carries our sessions; the policy's identity.require does this job
    "ssl_insecure",
    "stream_large_bodies",
    "tcp_hosts",
    "udp_hosts",
)


class _Takeover:
    """Lives as long as the process, so that a broken edit or a deleted script leaves the proxy enforcing."""

    name = "egressguard"

    def __init__(self) -> None:
        self._worker: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._starting = asyncio.create_task(self._run())

    async def client_connected(self, client: connection.Client) -> None:
        """Addons ahead of this one, such as that for block_private, have had their say."""
        if client.error or not (_serves_other_machines() or _is_local(client.peername[0])):
            client.error = client.error or "egressguard serves only this machine"
            return
        # Set first, so that mitmproxy forwards nothing itself, whatever becomes of the rest.
        client.error = "served by egressguard"
        await take_over(ctx.master, client, self._accept)

    def configure(self, _changed: set[str]) -> None:
        _refuse_unsafe_options()

    async def _accept(self) -> Link:
        return (await asyncio.shield(self._worker)).accept()

    async def _run(self) -> None:
        await asyncio.sleep(0)  # mitmproxy applies `--set` only once the script has loaded
        try:
            setup = Setup.prepare(_settings())
            proxyserver = ctx.master.addons.get("proxyserver")
            while not proxyserver.is_running:
                await asyncio.sleep(0.01)
            if not _serves_other_machines() and not all(_is_local(item[0]) for item in proxyserver.listen_addrs()):
                await proxyserver.servers.update([])  # it was bound before `configure` changed the default
                await proxyserver.setup_servers()
            addresses = [address[:2] for address in proxyserver.listen_addrs()]
            setup.publish(addresses[0], os.getpid())
            worker = Worker(setup, addresses, on_reload=setup.announce_reload, viewer=FlowViewer(ctx.master))
            if collector := collector_or_warning(setup.settings.audit_path):
                shipper = setup.shipper(collector)
                threading.Thread(target=shipper.run, args=(threading.Event(),), daemon=True).start()
        except UsageError as error:
            _stop(str(error))
        except Exception as error:
            _stop(f"can't start: {log.describe(error)}")
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, worker.reload)
        self._worker.set_result(worker)
        await worker.keep_up()


_takeover: _Takeover | None = None


class EgressGuard:
    def load(self, loader: Loader) -> None:
        global _takeover
        for name in _OPTIONS:
            default = os.environ.get(f"EGRESSGUARD_{name.upper()}", "")
            loader.add_option(
                f"egressguard_{name}", str, default, f"As `egressguard serve --{name.replace('_', '-')}`."
            )
        by_name = os.environ.get("EGRESSGUARD_UPSTREAM_PROXY_BY_NAME", "").strip().lower() in _YES
        loader.add_option(
            "egressguard_upstream_proxy_by_name", bool, by_name, "As `egressguard serve --upstream-proxy-by-name`."
        )
        if _takeover is None:
            if ctx.master.addons.get("proxyserver").listen_addrs():
                _stop("the addon must be loaded at start, with `mitmdump -s`")
            _refuse_unsafe_options()
            _takeover = _Takeover()
            ctx.master.addons.add(_takeover)

    def configure(self, _changed: set[str]) -> None:
        if not ctx.options.listen_host:  # mitmproxy's default is every address
            ctx.options.update(listen_host="127.0.0.1")


def _serves_other_machines() -> bool:
    hosts = [ProxyMode.parse(mode).listen_host(ctx.options.listen_host) for mode in ctx.options.mode]
    return any(host not in ("", "127.0.0.1") for host in hosts)


def _is_local(address: str) -> bool:
    return ip_address(normalize_host(address.partition("%")[0])).is_loopback


def _refuse_unsafe_options() -> None:
    for name in _UNSAFE_OPTIONS:
        if getattr(ctx.options, name, None):
            _stop(f"the mitmproxy option {name} can't be used with egressguard")
    if any(mode.partition("@")[0] != "regular" for mode in ctx.options.mode):
        _stop("only mitmproxy's regular mode can be used; set egressguard_upstream_proxy for a parent proxy")


def _settings() -> Settings:
    given: dict[str, Any] = {name: getattr(ctx.options, f"egressguard_{name}") or None for name in _OPTIONS}
    given["state_dir"] = given["state_dir"] or default_state_dir()
    given["upstream_ca"] = given["upstream_ca"] or ctx.options.ssl_verify_upstream_trusted_ca
    given["resolve"] = tuple((given["resolve"] or "").split())
    for name in ("policy", "state_dir", "upstream_ca", "keys_dir", "ca_cert", "ca_key"):
        given[name] = given[name] and Path(given[name])
    return Settings(**given, upstream_proxy_by_name=ctx.options.egressguard_upstream_proxy_by_name)


def _stop(message: str) -> NoReturn:
    # mitmproxy logs an exception from a script and carries on, as an open proxy.
    log.error(message)
    os._exit(2)
