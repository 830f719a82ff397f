"""Fetch the credentials that change: from a key function, botocore or google-auth."""

import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import anyio.to_thread
from msgspec.structs import replace

from streamsig.errors import StreamsigError, UsageError
from streamsig.gateway.outgoing import RequestBuilder, UpstreamRequest, check_turn, key_headers
from streamsig.gateway.upstreams import (
    Upstream,
    check_library,
    checked_key,
    has_changing_credentials,
    provider_of,
    with_key,
)
from streamsig.translate.turn import Turn

_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_AWS_LOCK, _GOOGLE_LOCK = threading.Lock(), threading.Lock()  # so that many requests cause one look-up or refresh


def upstream_request(upstream: Upstream, turn: Turn) -> UpstreamRequest:
    """Return the URL, headers and body to POST for a turn. Fetching credentials may block; a signature soon expires."""
    upstream = with_key(upstream, needs_key=True)
    check_turn(upstream, turn)
    request = RequestBuilder(upstream).build(turn)
    return replace(request, headers=request.headers | fresh_headers(upstream, request.url, request.body))


def fresh_headers(upstream: Upstream, url: str, body: bytes) -> dict[str, str]:
    """Return the headers to add to one attempt. It may block, and raises StreamsigError if there are no credentials."""
    if not has_changing_credentials(upstream):
        return {}
    if callable(upstream.api_key):
        with _reported("the key function"):
            return _headers_for_key(upstream, upstream.api_key())
    provider = provider_of(upstream)
    assert provider and provider.cloud
    check_library(provider)
    with _reported(provider.cloud.library):
        if provider.cloud.signer == "aws":
            return _aws_signature(upstream, provider.cloud.service, url, body)
        return _google_token(upstream)


async def afresh_headers(upstream: Upstream, url: str, body: bytes) -> dict[str, str]:
    """Like `fresh_headers`, without blocking the event loop. The key function may be async."""
    if not has_changing_credentials(upstream):
        return {}
    if not callable(function := upstream.api_key):
        return await anyio.to_thread.run_sync(fresh_headers, upstream, url, body, abandon_on_cancel=True)
    with _reported("the key function"):
        # trio rejects a coroutine as a thread's result, so the result is wrapped in a list.
        [key] = await anyio.to_thread.run_sync(lambda: [function()], abandon_on_cancel=True)
        return _headers_for_key(upstream, await key if inspect.isawaitable(key) else key)


@contextmanager
def _reported(source: str) -> Iterator[None]:
    """Only the exception's type is passed on, because the client sees the message and it may quote a secret."""
    try:
        yield
    except StreamsigError:
        raise
    except Exception as error:
        message = f"the upstream's credentials could not be fetched: {source} raised {type(error).__name__}"
        raise StreamsigError(message, status=502) from error


def _headers_for_key(upstream: Upstream, key: object) -> dict[str, str]:
    if inspect.iscoroutine(key):
        key.close()
        raise UsageError("an async key function needs the proxy or an async transport")
    if not isinstance(key, str) or not key.strip():
        raise UsageError("the key function must return a string that is not empty")
    return key_headers(replace(upstream, api_key=checked_key(key)))


def _aws_signature(upstream: Upstream, service: str, url: str, body: bytes) -> dict[str, str]:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    if not upstream.region:
        raise UsageError("AWS's signature needs a region: give --region or region")
    with _AWS_LOCK:
        credentials = upstream.credentials or _default_aws_credentials()
    request = AWSRequest("POST", url, data=body)
    SigV4Auth(credentials.get_frozen_credentials(), service, upstream.region).add_auth(request)
    return {name.lower(): value for name, value in request.headers.items()}


@cache
def _default_aws_credentials() -> Any:
    from botocore.exceptions import NoCredentialsError
    from botocore.session import Session

    if (credentials := Session().get_credentials()) is None:
        raise NoCredentialsError
    return credentials


def _google_token(upstream: Upstream) -> dict[str, str]:
    from google.auth.transport.requests import Request

    headers: dict[str, str] = {}
    with _GOOGLE_LOCK:
        credentials = upstream.credentials or _default_google_credentials()
        if not credentials.valid:
            credentials.refresh(Request())
        credentials.apply(headers)
    return headers


@cache
def _default_google_credentials() -> Any:
    import google.auth

    return google.auth.default(scopes=[_GOOGLE_SCOPE])[0]
