"""Holds a request to a model's provider that carries a stranger's key. Under `run`, sees which keys are issued."""

import asyncio
from contextlib import suppress

from egressguard.content.decoding.codings import decode
from egressguard.content.errors import ContentError
from egressguard.core.decision import Finding, finding
from egressguard.gate.calls import Call
from egressguard.gate.gate import Gate
from egressguard.gate.inspector import Held, Inspector
from egressguard.protocols.http import Body, ResponseHead
from egressguard.protocols.prompts import is_model_route
from egressguard.protocols.providers import provider_at
from egressguard.traffic.head import field_hits
from egressguard.traffic.lending.placeholders import ACCOUNT_FIELD, Credential, foreign_credential
from egressguard.traffic.own_keys import OwnKeys, keys_presented
from egressguard.traffic.pipeline import RequestCheck
from egressguard.traffic.sign_in import issues_keys

_MAX_BYTES = 256 * 1024  # of a request for a token, and of its answer


def inspect(gate: Gate, call: Call) -> Inspector | None:
    keys, request = gate.own_keys, call.request
    if lent := call.check.secrets.credentials_for(request.url.host, request.url.port):
        _refuse_other_keys(call.check, lent)
    if keys is None:
        return None
    if call.check.seen:
        _allow_first_login(keys, call.check)
    if issues_keys(request, call.check.ruleset):
        return _Exchange(keys, call)
    is_to_a_model = (request.method == "POST" or request.is_websocket) and is_model_route(request.url.path)
    if provider_at(request.url.host) or (is_to_a_model and keys.awaits_first_request):
        return _Account(keys, call, is_to_a_model)
    return None


def _refuse_other_keys(check: RequestCheck, lent: list[Credential]) -> None:
    """A provider takes keys in more places than other hosts do, such as `?key=` and a session's cookie."""
    if any(item.entry.allow_other or item.entry.aws_part for item in lent) or not provider_at(check.request.url.host):
        return
    for key, where in keys_presented(check.request).items():
        is_lent = any(item.put_in(key.encode(errors="replace"), b"") == b"" for item in lent)
        is_judged_with_the_head = ACCOUNT_FIELD.fullmatch(where.partition(" ")[2].encode(errors="replace"))
        if not (is_lent or is_judged_with_the_head):
            check.seen.append(foreign_credential(lent, check.secrets.label(where)))


def _allow_first_login(keys: OwnKeys, check: RequestCheck) -> None:
    """An agent's key may have any name, and its gateway any address. Its first request to a model ties the two."""
    url = check.request.url
    is_a_models = check.ruleset.is_model_host(url.host, url.port) or (keys.agent and is_model_route(url.path))
    if keys.awaits_first_request and is_a_models:
        with suppress(ContentError):
            _, presented = field_hits(check.request.headers, check.secrets)
            keys.first_logins |= {(url.host, hit.fingerprint, hit.where) for hit in presented if hit.home}
    check.seen[:] = [item for item in check.seen if (url.host, item.fingerprint, item.where) not in keys.first_logins]


class _Account(Inspector):
    def __init__(self, keys: OwnKeys, call: Call, is_to_a_model: bool) -> None:
        self._keys, self._call, self._is_to_a_model = keys, call, is_to_a_model
        self._added: dict[Finding, str] = {}

    async def arriving(self, body: bytes) -> None:
        keys, check = self._keys, self._call.check
        url, presented = check.request.url, {}
        # Where the policy lends a credential, its entry says whether another may be used.
        if provider_at(url.host) and not check.secrets.credentials_for(url.host, url.port):
            presented = keys_presented(check.request)
        if keys.are_known(presented) and not keys.awaits_first_request:
            return
        for key in await asyncio.to_thread(keys.foreign_among, presented, url.host, is_to_a_model=self._is_to_a_model):
            fingerprint = check.secrets.scanner.keyed(ascii(key)[1:-1])[:12]
            doubt = (
                "is not known to be yours; a key counts if it is in a variable or a settings file when the run starts"
            )
            if was_added := keys.was_added(key):
                doubt = "may come from settings or a login that a command wrote; approve this once, and it is yours"
            message = f"the request signs in to {check.host} with a key (fingerprint {fingerprint}) that {doubt}"
            found = finding("foreign_account", message, check.secrets.label(presented[key]), fingerprint=fingerprint)
            check.seen.append(found)
            if was_added:
                self._added[found] = key

    async def sending(self, body: bytes) -> bytes:
        for found in self._call.approved.intersection(self._added):
            await asyncio.to_thread(self._keys.accept, self._added.pop(found))
        return body


class _Exchange(Inspector):
    """It stops nothing. A token that is issued for a stranger's only stays a stranger's."""

    def __init__(self, keys: OwnKeys, call: Call) -> None:
        self._keys, self._request, self._body = keys, call.request, b""

    async def arriving(self, body: bytes) -> None:
        self._body = body

    def response(self, head: ResponseHead, onward: Body) -> Body:
        async def note(answer: bytes) -> None:
            with suppress(ContentError):
                body = decode(self._body, self._request.content_encoding, _MAX_BYTES)
                answer = decode(answer, encoding, _MAX_BYTES)
                await asyncio.to_thread(self._keys.note_exchange, self._request, body, answer)

        encoding = head.encoding
        if head.has_body and 200 <= head.status < 300:
            return Held(onward, note, _MAX_BYTES)
        return onward
