"""Finds the secrets in a body or a message, and redacts them where the policy says so."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from egressguard.content.decoding.codings import decode
from egressguard.content.errors import CannotRedact, ContentError, TooLarge
from egressguard.content.secrets.scanner import Hit
from egressguard.core.decision import Action, Finding, finding, unredacted
from egressguard.policy import Ruleset
from egressguard.traffic.delegated import judge_delegated
from egressguard.traffic.lending.aws import takes_another_body
from egressguard.traffic.request import PUSH_TYPE, Request
from egressguard.traffic.secrets import Secrets, belongs_at, is_issued_by
from egressguard.traffic.sign_in import is_token_route, may_be_a_login, without_credentials

if TYPE_CHECKING:
    from egressguard.protocols.prompts import Outline

_SHORT_BYTES = 1024  # no long conversation, even if it is compressed


def unscannable(error: ContentError, where: str = "body") -> Finding:
    return finding("request_too_large" if isinstance(error, TooLarge) else "request_unreadable", str(error), where)


def too_large(what: str, limit: int) -> Finding:
    return finding("request_too_large", f"the {what} is larger than the limit of {limit} bytes", "body")


class Content:
    """One body under one policy. Its methods raise ContentError."""

    def __init__(self, data: bytes, request: Request, ruleset: Ruleset, secrets: Secrets) -> None:
        self.data, self._request, self._ruleset, self._secrets = data, request, ruleset, secrets
        self._fields = ruleset.special_fields(request.url.host, request.url.port)
        self._reading: dict[str, Any] = {
            "content_type": PUSH_TYPE if request.is_push else request.content_type,
            "content_encoding": request.content_encoding,
            "max_bytes": secrets.max_body_bytes,
            "opaque_paths": self._fields.opaque + self._fields.credentials,
        }

    @cached_property
    def decoded(self) -> bytes:
        return decode(self.data, self._request.content_encoding, self._secrets.max_body_bytes)

    @cached_property
    def outline(self) -> "Outline | None":
        """Of a long conversation."""
        if len(self.data) < _SHORT_BYTES:
            return None
        from egressguard.protocols.prompts import is_model_route, outline_of  # the hook starts sooner without them

        if not is_model_route(self._request.url.path):
            return None
        return outline_of(self.decoded, self._secrets.scanner.memory)

    @cached_property
    def is_prompt(self) -> bool:
        """Whether it is for a model, whichever host it goes to."""
        from egressguard.protocols.prompts import is_model_route, is_prompt

        return is_model_route(self._request.url.path) and is_prompt(self.decoded, self.outline)

    def find_secrets(self) -> tuple[list[Finding], list[Finding]]:
        """Those that no marker could stand in for, and the others."""
        request, secrets, fields = self._request, self._secrets, self._fields
        if self.outline:
            self._reading["cuts"] = self.outline.cuts
        hits = secrets.scanner.scan_body(self.data, **{**self._reading, "opaque_paths": fields.opaque})
        delegated = None
        if hits and fields.credentials:
            delegated = judge_delegated(self.decoded, fields.credentials, self._ruleset, secrets)
        if delegated is not None:
            hits = secrets.scanner.scan_body(self.data, **self._reading)
        if hits:
            hits = self._apart_from_signing_in(hits)
        leaks = secrets.findings(hits, self._ruleset, request.url.host, request.url.port)
        lent = secrets.credentials_for(request.url.host, request.url.port) if leaks else []
        if leaks and (request.is_push or (request.has_signed_body and not takes_another_body(request, lent))):
            return [*(delegated or ()), *leaks], []
        return delegated or [], leaks

    def redacted(self, leaks: list[Finding]) -> tuple[bytes, list[Finding]]:
        """The body to forward, and what became of each leak. Their actions are those that the policy gives."""
        redacting, url = leaks, self._request.url
        if self._ruleset.redacts_for(url.host, url.port) or self.is_prompt:
            redacting = [replace(item, action=min(item.action, Action.REDACT)) for item in leaks]
        fingerprints = {item.fingerprint for item in redacting if item.action is Action.REDACT and item.fingerprint}
        if not fingerprints:
            return self.data, redacting
        try:
            return self._secrets.scanner.redact_body(self.data, fingerprints, host=url.host, **self._reading), redacting
        except CannotRedact as error:
            return self.data, [replace(item, message=f"{item.message}; {error}") for item in unredacted(leaks)]

    def _apart_from_signing_in(self, hits: list[Hit]) -> list[Hit]:
        request = self._request
        if is_token_route(request, self._ruleset):
            logins = {hit for hit in hits if hit.by_value or is_issued_by(hit.kind, request.url.host)}
        elif may_be_a_login(request):
            logins = {hit for hit in hits if hit.by_value and belongs_at(hit, request.url.host, self._ruleset)}
        else:
            return hits
        rest = self._secrets.scanner.scan_body(without_credentials(self.decoded), content_type=request.content_type)
        elsewhere = {hit.fingerprint for hit in rest}
        return [hit for hit in hits if hit.protected or hit.fingerprint in elsewhere or hit not in logins]
