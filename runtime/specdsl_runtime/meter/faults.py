"""The ways in which a provider can fail a call, sorted by what the meter does next."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from specdsl_environments.episode import Usage

FaultKind = Literal[
    "retry",  # refused for now: the reservation is released, and the call is retried
    "lost",  # its fate is unknown: it stays charged at its reservation, and is retried
    "rejected",  # refused for good: released, and the episode is an error
    "account",  # a bad key or no credit: released, and the run pauses
    "empty",  # answered with no choices, or ended in an error: billed from any usage, and retried
]

NO_SUCH_ROUTE = (404, 405, 501)

# Providers report these under 400, 403 and 429, so the status alone cannot tell.
_ACCOUNT_TROUBLE = re.compile(
    r"credit balance is too low|insufficient[_ ](quota|credits?|balance|funds)|billing_(error|hard_limit)"
    r"|exceeded your current quota, please check your plan and billing details(?!.*RESOURCE_EXHAUSTED)"
    r"|reached your specified (workspace )?API usage limits"
    r"|API[_ ]key[_ ](not valid|invalid|expired)|(invalid|incorrect)[_ ](x-)?api[-_ ]key",
    re.IGNORECASE | re.DOTALL,
)
_MODERATION = re.compile(r"moderation|flagged|content[_ ](policy|filter)", re.IGNORECASE)
_OVERFLOW = re.compile(
    r"context[_ ](length|window|size|limit)|(prompt|input|request)( is)? too (long|large)|request_too_large"
    r"|maximum (prompt|context|model) length|exceeds? the (maximum|max) (number of|allowed) (input )?tokens"
    r"|too many (input )?tokens|string_above_max_length|input tokens exceed|reduce the length of",
    re.IGNORECASE,
)
_FILTER = re.compile(
    rf"{_MODERATION.pattern}|invalid_prompt|usage polic|content management|prohibited_content"
    r"|content exists risk",
    re.IGNORECASE,
)
COST_HEADER = "x-litellm-response-cost"  # where a LiteLLM gateway says what it charged, in dollars
_READ_HEADERS = ("retry-after", "x-ratelimit-", "anthropic-ratelimit-", "ratelimit", COST_HEADER)


class ProviderFault(Exception):
    def __init__(
        self,
        kind: FaultKind,
        message: str,
        retry_after: float | None = None,
        status: int | None = None,
        usage: Usage | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        stop_reason: str | None = None,
        cause: str | None = None,
        body: Mapping[str, Any] | None = None,
    ) -> None:
        # Passing the arguments on lets a worker pickle the fault.
        super().__init__(kind, message, retry_after, status, usage)
        self.kind = kind
        self.message = message
        self.retry_after = retry_after
        self.status = status
        self.usage = usage
        self.headers = dict(headers or {})  # those about rate limits, in lower case
        self.stop_reason = stop_reason  # of a reply that ended in an error
        self.cause = cause  # of a rejection, if `handles` has a word for it
        self.body = dict(body or {})  # of such a rejection, without any key

    def __str__(self) -> str:
        return self.message


def kind_of(status: int, body: str) -> FaultKind:
    """What an HTTP reply that held no completion means."""
    # Behind a gateway's 502, 504 or 524, the model may have done the work.
    if status < 300 or status in (408, 502, 504, 520, 524):
        return "lost"
    if status >= 500:
        return "retry"
    if status in (401, 402) or _ACCOUNT_TROUBLE.search(body):
        return "account"
    if status == 403 and not _MODERATION.search(body):
        return "account"
    return "retry" if status in (409, 429) else "rejected"


def cause_of(status: int, body: str) -> str | None:
    """The word that `handles` has for a rejection."""
    if status == 413 or _OVERFLOW.search(body):
        return "overflow"
    return "filter" if _FILTER.search(body) else None


def read_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Those about rate limits and cost, in lower case."""
    return {low: value for name, value in headers.items() if (low := name.lower()).startswith(_READ_HEADERS)}


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a reply asks us to wait. Header names are in lower case."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            seconds = float(headers[name]) * unit
        except (KeyError, ValueError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    try:
        moment = parsedate_to_datetime(headers["retry-after"])
    except (KeyError, ValueError):
        return None
    return max((moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds(), 0.0)
