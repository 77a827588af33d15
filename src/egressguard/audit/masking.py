"""URLs as the log holds them. The writer masks them so, and a search must too."""

import re

_LONE_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
# The part before the query, and the query with the fragment. In a command, a URL ends where the shell would end it.
_URL = re.compile(r"(://[^\s?#]*)([?#]\S*)?")
_URL_IN_A_COMMAND = re.compile(
    r"""("[A-Za-z]+://[^\s?#"]*)([?#][^\s"]*)?|('[A-Za-z]+://[^\s?#']*)([?#][^\s']*)?"""
    r"""|(://[^\s?#"'`;|<>)]*)([?#][^\s"'`;|<>)]*)?"""
)
_PARAMETER = re.compile(r"([^&=]{0,64}=)?[^&]+")
_PASSWORD = re.compile(r"(://[^\s/:]*:)[^\s/]+@")


def without_query_values(text: str) -> str:
    """The text with the query values and the password of each URL in it masked."""
    if "?" in text or "#" in text:
        text = (_URL if _LONE_URL.match(text) else _URL_IN_A_COMMAND).sub(_masked_url, text)
    return _PASSWORD.sub(r"\1*@", text) if "@" in text else text


def _masked_url(url: re.Match[str]) -> str:
    start, *rest = filter(None, url.groups())
    return start + "".join(query[0] + _PARAMETER.sub(_masked_parameter, query[1:]) for query in rest)


def _masked_parameter(parameter: re.Match[str]) -> str:
    return f"{parameter[1] or ''}*"
