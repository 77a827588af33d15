"""Under `run`: whether a request to a model's provider signs in to one of the user's own accounts.

A key is the user's if it was in a variable or a settings file at the start, is in an agent's login, or was issued for
one that is. A login that a person completes counts too. Where none is known for a provider, the run's first request to
a model says which it is: no model has spoken by then, so nothing can have been injected. But what a command wrote, into
the project or into its agent's login, vouches for no key: see `added_keys`.
"""

import base64
import glob
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import parse_qsl, unquote

from egressguard.catalog.profiles import Profile, shipped_profiles
from egressguard.content.secrets.kinds.catalog import GENERIC
from egressguard.content.secrets.scanner import Scanner
from egressguard.content.secrets.settings import Entry, entries_in, secrets_in
from egressguard.core.locks import ForkSafeLock
from egressguard.policy.presets import provider_named
from egressguard.traffic.added_keys import SHORTEST_KEY, AddedKeys, keys_in
from egressguard.traffic.lending.placeholders import ACCOUNT_FIELD
from egressguard.traffic.request import Request
from egressguard.traffic.secrets import is_issued_by
from egressguard.traffic.user_secrets import named_logins, read_entries

_CLOUD_LOGINS = ("~/.aws/credentials", "~/.aws/*/cache/*.json", "~/.config/gcloud/application_default_credentials.json")
_OTHER_FIELDS = ("key", "access_token", "ocp-apim-subscription-key", "x-amz-sso_bearer_token", "x-amz-credential")
_AWS_KEY_ID = re.compile(r"(?:^|Credential=)(\w{16,128})/\d{8}/")
# The fields of a request for a token that say whose it is, and those of the answer that hold one.
_EXCHANGED = re.compile(r"(?i)(?:refresh|subject|actor|id|web_?identity)_?token|assertion")
_OF_A_CLIENT = re.compile(r"(?i)client_?(?:secret|assertion)")
_OF_A_LOGIN = re.compile(r"(?i)(?:device_?)?code")
_ISSUED = re.compile(r"(?i)(?:(?:access|refresh|id)_?)?token|(?:api_|raw_)?key|value|accessKeyId")
_EXPIRING = re.compile(r"ya29\.|eyJ|sk-ant-oat|ASIA|tid=")


def keys_presented(request: Request) -> dict[str, str]:
    """Each credential that names the request's account, with where it is."""
    fields = [("header", name.decode("latin-1"), value.decode("latin-1")) for name, value in request.headers]
    fields += [("query", name, value) for name, value in parse_qsl(request.url.query)]
    keys: dict[str, str] = {}
    sessions: dict[str, str] = {}
    for place, written, value in fields:
        name = written.lower()
        if name == "x-amz-security-token":  # it goes with the key's id
            continue
        if name in _OTHER_FIELDS or ACCOUNT_FIELD.fullmatch(name.encode(errors="replace")):
            keys[_key_in(value)] = f"{place} {name}"
        elif name == "sec-websocket-protocol":
            keys |= dict.fromkeys(re.findall(r"api-key\.([^\s,]+)", value), f"header {name}")
        elif name == "cookie":
            sessions |= dict.fromkeys(
                re.findall(r"(?i)session[._-]?(?:key|token)[.\d]*=([^;]+)", value), "header cookie"
            )
    keys.pop("", None)
    # Some clients fill the header that they don't use with a word such as `undefined`.
    return {key: where for key, where in keys.items() if len(key) >= SHORTEST_KEY} or sessions or keys


def _key_in(value: str) -> str:
    key = re.sub(r"(?i)^(?:bearer|token)(?: +|$)", "", value.strip())
    signed = key
    if key.startswith("bedrock-api-key-"):  # a signed URL, which a client makes anew from its AWS key
        with suppress(ValueError):
            signed = unquote(base64.b64decode(key.removeprefix("bedrock-api-key-") + "==").decode())
    key_ids = _AWS_KEY_ID.findall(signed)
    return " ".join(key_ids) or key


def _signer_of(token: str) -> str:
    """The service account or app that signs its own tokens. The provider checks the signature."""
    with suppress(ValueError, IndexError, AttributeError, RecursionError):
        issuer = str(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")).get("iss"))
        if re.fullmatch(r"[\w.-]+@[\w.-]+|[0-9a-f-]{36}", issuer):
            return issuer
    return token


class OwnKeys:
    """Its methods read files, and any thread may call them."""

    def __init__(
        self,
        entries: list[Entry],
        agent: Profile | None,
        others: Iterable[Profile] = (),
        added: AddedKeys | None = None,
    ) -> None:
        self._added, self.agent = added, agent
        self._doubted_first: set[str] = set()  # first keys that may come from variables that a command wrote
        self.first_logins: set[tuple[str, str | None, str]] = set()  # each a host, a fingerprint and a header
        self._entries = [(name, value) for name, value in entries if not self.was_added(value)]
        self._profiles = [*shipped_profiles().values(), *others]
        self._own: set[str] = set()
        self._lock = ForkSafeLock()
        self._early: set[str] | None = set()  # issued before the first request to a model, until that is made
        self._unrenewed = ""  # the prefix of a first key that will expire, and whose refresh token is not known
        self._add(self._entries)

    @property
    def awaits_first_request(self) -> bool:
        return self._early is not None

    def are_known(self, keys: Iterable[str]) -> bool:
        """A quick answer that reads no file."""
        return self._own.issuperset(keys)

    def was_added(self, key: str) -> bool:
        """By a command, to the project's settings or to a login, as far as can be told."""
        if self._added is None:
            return False
        return key in self._doubted_first or key in self._added or _signer_of(key) in self._added

    def accept(self, key: str) -> None:
        """A person has approved a request with a key that was added."""
        assert self._added
        with self._lock:
            self._trust({key, _signer_of(key)})
            if key in self._doubted_first:
                self._added.accept_variables()
                self._unrenewed = _prefix_of_expiring([key])

    def foreign_among(self, keys: Iterable[str], host: str, *, is_to_a_model: bool) -> list[str]:
        with self._lock:
            foreign, early = self._foreign(keys), self._early
            if early is None:
                return foreign
            if is_to_a_model:
                self._early = None
            if foreign and not self._may_be_the_first(foreign, host):
                return foreign
            if is_to_a_model:
                self._trust({*foreign, *early})
                self._unrenewed = _prefix_of_expiring(key for key in foreign if key not in early)
            return []

    def _may_be_the_first(self, keys: list[str], host: str) -> bool:
        """One that has only just been written to the agent's login may: the user has typed it in."""
        added = self._added
        if added and any(map(added.is_from_an_earlier_run, [*keys, *map(_signer_of, keys)])):
            return False
        if self._has_key_for(host):
            return False
        if added and added.may_hide_a_key() and not all(map(added.is_accepted, keys)):
            self._doubted_first.update(keys)
            return False
        return True

    def _trust(self, keys: set[str]) -> None:
        """Also in later runs, which may find them in the agent's login."""
        self._own |= keys
        if self._added:
            self._added.accept(keys)

    def note_exchange(self, request: Request, body: bytes, answer: bytes) -> None:
        """An issuer has answered a request for a token."""
        issued = {value for name, value in _fields(answer) if _ISSUED.fullmatch(name)}
        fields = _fields(body) + parse_qsl(request.url.query)
        given = [value for name, value in fields if _EXCHANGED.fullmatch(name)]
        grants = [value for name, value in fields if re.fullmatch(r"(?i)grant_?type", name)]
        has_code = any(_OF_A_LOGIN.fullmatch(name) for name, _ in fields)
        is_login = has_code and not given and all(grant.endswith("_code") for grant in grants)
        given = given or [value for name, value in fields if _OF_A_CLIENT.fullmatch(name)]
        given = given or list(keys_presented(request))
        with self._lock:
            if is_login or (given and not self._foreign(given)):
                self._trust(issued)
            elif self._early is not None:
                self._early |= {*given, *map(_signer_of, given), *issued}
            elif self._unrenewed and any(token.startswith(self._unrenewed) for token in issued):
                self._trust({*given, *map(_signer_of, given), *issued})
                self._unrenewed = ""

    def _foreign(self, keys: Iterable[str]) -> list[str]:
        def unknown() -> list[str]:
            return [key for key in keys if key not in self._own and _signer_of(key) not in self._own]

        keys = list(keys)
        if unknown():  # a login changes during a run, as when an agent in another terminal renews it
            self._read_logins()
        return unknown()

    def _read_logins(self) -> None:
        entries = _entries_at(map(os.path.expanduser, _CLOUD_LOGINS))
        for profile in self._profiles:
            entries += _login_of(profile)
            settings = _entries_at(str(profile.locate(path)) for path in (*profile.settings, *_own_env_files(profile)))
            entries += [entry for entry in settings if secrets_in(*entry)]
        added = self._added
        entries += named_logins(lambda path: not (added and path.is_relative_to(added.project)))
        if added:
            added.refresh()  # after the files, since a change is noted before it is made
        self._add(entry for entry in entries if not self.was_added(entry[1]))

    def _add(self, entries: Iterable[Entry]) -> None:
        for _, value in entries:
            self._own.update(keys_in(value))

    def _has_key_for(self, host: str) -> bool:
        """An agent may have its key from a helper, while the project's settings hold another for the app."""
        entries = self._entries
        if agent := self.agent:
            entries = [entry for entry in os.environ.items() if entry[0] in agent.login.variables]
            entries += [entry for entry in _login_of(agent) if not self.was_added(entry[1])]
        provider, scanner = (provider_named(host) or host).upper(), Scanner(b"")
        for name, value in entries:
            for secret in secrets_in(name, value):
                kinds = {hit.kind for hit in scanner.scan(secret)} - {GENERIC, "jwt"}
                if provider in name.upper() or any(is_issued_by(kind, host) for kind in kinds):
                    return True
        return False


def _prefix_of_expiring(keys: Iterable[str]) -> str:
    return next((found[0] for found in map(_EXPIRING.match, keys) if found), "")


def _own_env_files(profile: Profile) -> list[str]:
    return [f"{folder}/.env" for folder in profile.folders]


def _login_of(profile: Profile) -> list[Entry]:
    return _entries_at(str(profile.locate(path)) for path in profile.login.files)


def _entries_at(patterns: Iterable[str]) -> list[Entry]:
    return [entry for pattern in patterns for path in glob.glob(pattern) for entry in read_entries(path)]


def _fields(body: bytes) -> list[Entry]:
    """Of JSON, a form, or the XML that AWS answers in."""
    text = body.decode(errors="replace").strip()
    if text.startswith("{"):
        return entries_in("body.json", body)
    if text.startswith("<"):
        return re.findall(r"<(\w+)>([^<]+)<", text)
    return parse_qsl(text)
