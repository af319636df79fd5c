"""URLs as they may be recorded or shown."""

import re

_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?#]*)[?#][^\s'\"]*")


def without_credentials(text: str) -> str:
    """Every URL in the text loses its user, password, query and fragment."""
    return _QUERY.sub(r"\1", _USER.sub("", text))
