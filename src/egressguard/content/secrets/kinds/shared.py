"""Keys whose surroundings show that they are meant to be passed on: a signed link's, and a web page's."""

import base64
import re

from egressguard.content.decoding.layers import Occurrence
from egressguard.content.secrets.kinds.catalog import GENERIC

_IS = r"""(?:=|%3D|\\{0,8}": ?\\{0,8}")\Z"""
_ASSIGNED = r"""[\\"']{0,9} ?[:=] ?[\\"'`]{0,9}\Z"""
_SIGNED = "(?i)signature|x-amz-credential"
# By kind: a regex for what comes just before the key, and one for what must be near it.
_IN_A_SIGNED_LINK = {
    "aws_access_key_id": [(rf"(?i)(?:x-amz-credential|AWSAccessKeyId){_IS}", "(?i)signature|aws4_request")],
    "aws_session_token": [(rf"(?i)x-amz-security-token{_IS}", _SIGNED)],
    "alibaba_access_key_id": [(rf"(?i)(?:OSSAccessKeyId|x-oss-credential){_IS}", _SIGNED)],
    "tencent_secret_id": [(rf"q-ak{_IS}", _SIGNED)],
    "jwt": [(r"""(?:githubusercontent\.com|/storage/v1/object/sign)\\?/[^\s"']*(?:jwt|token)=\Z""", "")],
}
_FIREBASE = r"authDomain|messagingSenderId|\.firebaseapp\.com|\.firebaseio\.com|storageBucket|firebaseConfig"
_ON_A_WEB_PAGE = {
    "google_api_key": [
        (rf"(?:\b|\\[nt])apiKey{_ASSIGNED}", _FIREBASE),
        (rf"(?i)firebase_?(?:web_?)?api_?key{_ASSIGNED}", ""),
        (rf"current_key{_ASSIGNED}", "mobilesdk_app_id"),
        (r"<key>API_KEY</key>[^<]{0,40}<string>\Z", "GCM_SENDER_ID|GOOGLE_APP_ID"),
        (r"""(?:maps\.googleapis\.com/maps/api/js|google\.com/maps/embed/v1/\w+)\?[^\s"']*key=\Z""", ""),
    ],
    GENERIC: [(rf"apiKey{_ASSIGNED}", r"(?s)(?i:docsearch)|algolia: ?\{.{0,400}indexName")],
}
# How many bytes around a match are searched.
_BEFORE = 1024
_NEAR_A_LINK = 4096
_NEAR_ON_A_PAGE = 1024


def in_its_place(match: Occurrence, data: bytes) -> Occurrence | None:
    """None for a part of a signed link, which is of no use for anything else. A web page's key is marked public."""
    if _fits(_IN_A_SIGNED_LINK, match, data, _NEAR_A_LINK):
        return None
    if _fits(_ON_A_WEB_PAGE, match, data, _NEAR_ON_A_PAGE) or (match.kind == "jwt" and _is_anonymous(match.value)):
        return match._replace(public=True)
    return match


def _fits(table: dict[str, list[tuple[str, str]]], match: Occurrence, data: bytes, reach: int) -> bool:
    return any(
        re.compile(before.encode()).search(data, max(0, match.start - _BEFORE), match.start)
        and re.compile(near.encode()).search(data, max(0, match.start - reach), match.end + reach)
        for before, near in table.get(match.kind, ())
    )


def _is_anonymous(token: bytes) -> bool:
    """Supabase's key for browsers."""
    claims = base64.urlsafe_b64decode(token.split(b".")[1] + b"==")
    return bool(re.search(rb'"role": ?"anon"', claims) and re.search(rb'"iss": ?"supabase', claims))
