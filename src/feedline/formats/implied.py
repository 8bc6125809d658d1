"""The limit on values that an input only implies, which its own size does not bound."""

import sys

from feedline.spec.arguments import integer

MAX_IMPLIED_BYTES = 64 << 20


def check_implied_limit(max_implied_bytes: int) -> int:
    if max_implied_bytes is MAX_IMPLIED_BYTES:  # the callers run for every record
        return MAX_IMPLIED_BYTES
    return min(integer(max_implied_bytes, "max_implied_bytes", 0), sys.maxsize)


def over_implied_limit(claim: str, limit: int) -> str:
    return f"{claim}, over the limit of {limit}. If that size is right, raise max_implied_bytes"
