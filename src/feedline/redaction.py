"""Keeps the secrets in URLs out of errors, logs and keys: the query, and `user:password@`."""

import logging
import re

URL_START = r"[A-Za-z][\w+.-]*(?:::[\w+.-]+)*://"
# A URL in a message: as `repr` quotes it, or bare and up to the next space.
_IN_TEXT = re.compile(
    rf"""(?P<quote>['"]){URL_START}(?:\\.|(?!(?P=quote)).)*(?=(?P=quote))"""
    rf"""|(?<![\w+.-]){URL_START}\S*?(?=['"]?[.,:;)]*(?:\s|\Z))"""
)
# A colon starts a password unless a port or another URL follows it. Azure's `container@account` is
# no secret, but a web address's lone user name is often a token.
_LOGIN = re.compile(
    r"(?<=://)(?:[^/:\[]*:(?!\d*/|:)[^@]*(?:@[^/@]*)*@|[^/]*:[^/]*@)"
    r"|(?:(?<=http://)|(?<=https://))[^/?]+@"
)
# In other URLs than web addresses a question mark may be a wildcard, so `name=` must follow it.
_QUERY = re.compile(r"(\bhttps?://[^?]*|://[^?]*(?=\?[\w.%-]+=))\?.*", re.DOTALL)


def redact_path(path: str) -> str:
    """Returns a path or a URL without its secrets."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", path)) if "://" in path else path


def redact(text: str) -> str:
    """Returns a message without the secrets of the URLs in it."""
    return _IN_TEXT.sub(lambda url: redact_path(url[0]), text) if "://" in text else text


def has_secrets(path: str) -> bool:
    return redact_path(path) != path


def redact_logs() -> None:
    """Makes feedline's logger redact every message."""

    def redact_record(record: logging.LogRecord) -> bool:
        if (shown := redact(message := record.getMessage())) != message:
            record.msg, record.args = shown, ()
        return True

    logging.getLogger("feedline").addFilter(redact_record)
