"""Prints a loopback provider's address, serves until stdin closes, then prints how often it was called."""

import sys

from tests.support.provider import Provider

with Provider() as provider:
    print(provider.api_base(), flush=True)
    sys.stdin.read()
    print(len(provider.requests))
