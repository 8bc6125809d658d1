"""Keeps the secrets in URLs out of errors, logs and keys: the query, and `user:password@`."""

import logging
import re

# Azure's `container@account` is no secret, but a web address's lone user name is often a token.
_LOGIN = re.compile(r"(?<=://)[^/\s]*:[^/\s]*@|(?:(?<=http://)|(?<=https://))[^/\s]+@")
_WEB_QUERY = re.compile(r"""(https?://[^\s?'"]*)\?[^\s'"]*""")
# In other URLs a question mark may be a wildcard, so only `?name=` starts a query.
_QUERY = re.compile(r"""\?[\w.%-]+=[^\s'"]*""")


def redact(text: str) -> str:
    """Returns a path or a message without the secrets of the URLs in it."""
    if (start := text.find("://")) < 0:
        return text
    text = _WEB_QUERY.sub(r"\1", _LOGIN.sub("", text))
    return text[:start] + _QUERY.sub("", text[start:])


def has_secrets(text: str) -> bool:
    return redact(text) != text


def redact_logs() -> None:
    """Makes feedline's logger redact every message."""

    def redact_record(record: logging.LogRecord) -> bool:
        if has_secrets(message := record.getMessage()):
            record.msg, record.args = redact(message), ()
        return True

    logging.getLogger("feedline").addFilter(redact_record)
