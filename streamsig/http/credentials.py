"""Fetch the credentials that change: from a key function, botocore or google-auth."""

import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any

import anyio
from msgspec.structs import replace

from streamsig.errors import StreamsigError, UsageError
from streamsig.gateway.outgoing import RequestBuilder, UpstreamRequest, check_turn, key_headers
from streamsig.gateway.replies import Authorize
from streamsig.gateway.upstreams import (
    Upstream,
    check_library,
    checked_key,
    has_changing_credentials,
    key_owner,
    with_key,
)
from streamsig.http.threads import in_thread, within
from streamsig.translate.turn import Turn

_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def upstream_request(upstream: Upstream, turn: Turn) -> UpstreamRequest:
    """Return the URL, headers and body to POST for a turn. Fetching credentials may block; a signature soon expires."""
    upstream = with_key(upstream, needs_key=True)
    check_turn(upstream, turn)
    request = RequestBuilder(upstream).build(turn)
    if not has_changing_credentials(upstream):
        return request
    return replace(request, headers=request.headers | fresh_headers(Authorize(upstream, request.url, request.body)))


def fresh_headers(step: Authorize, timeout: float | None = None) -> dict[str, str]:
    """Return the headers to add to one attempt. It may block, and raises StreamsigError if there are no credentials.

    It gives up after the upstream's own timeout, or else after `timeout`.
    """
    upstream, seconds = step.upstream, step.upstream.timeout or timeout
    with _reported(upstream):
        if callable(upstream.api_key):
            return _headers_for_key(upstream, within(upstream.api_key, seconds))
        return within(partial(_cloud_headers, step), seconds)


async def afresh_headers(step: Authorize, timeout: float | None) -> dict[str, str]:
    """Like `fresh_headers`, without blocking the event loop. The key function may be async."""
    upstream, function = step.upstream, step.upstream.api_key
    with _reported(upstream), anyio.fail_after(upstream.timeout or timeout):
        if not callable(function):
            return await in_thread(partial(_cloud_headers, step), upstream, None)
        key = function() if inspect.iscoroutinefunction(function) else await in_thread(function, upstream, None)
        return _headers_for_key(upstream, await key if inspect.isawaitable(key) else key)


@contextmanager
def _reported(upstream: Upstream) -> Iterator[None]:
    """Only the exception's type is passed on, because the client sees the message and it may quote a secret."""
    try:
        yield
    except StreamsigError:
        raise
    except Exception as error:
        cloud = key_owner(upstream).cloud
        source = cloud.library if cloud and not callable(upstream.api_key) else "the key function"
        problem = f"the upstream's credentials could not be fetched: {source}"
        if isinstance(error, TimeoutError):
            raise StreamsigError(f"{problem} timed out", kind="timeout") from error
        raise StreamsigError(f"{problem} raised {type(error).__name__}", status=502) from error


def _cloud_headers(step: Authorize) -> dict[str, str]:
    provider = key_owner(step.upstream)
    assert provider.cloud
    check_library(provider)
    if provider.cloud.signer == "aws":
        return _aws_signature(step, provider.cloud.service)
    return _google_token(step.upstream)


@lru_cache(maxsize=256)
def _lock_for(_source: object) -> threading.Lock:
    """Many requests then cause one look-up or refresh, and one that stalls delays no other credentials."""
    return threading.Lock()


def _headers_for_key(upstream: Upstream, key: object) -> dict[str, str]:
    if inspect.iscoroutine(key):
        key.close()
        raise UsageError("an async key function needs the proxy or an async transport")
    if not isinstance(key, str) or not key.strip():
        raise UsageError("the key function must return a string that is not empty")
    return key_headers(replace(upstream, api_key=checked_key(key)))


def _aws_signature(step: Authorize, service: str) -> dict[str, str]:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    upstream = step.upstream
    if not upstream.region:
        raise UsageError("AWS's signature needs a region: give --region or region")
    with _lock_for(("aws", id(upstream.credentials))):
        credentials = upstream.credentials or _default_aws_credentials()
    request = AWSRequest(step.method, step.url, data=step.body)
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
    with _lock_for(("google", id(upstream.credentials))):
        credentials = upstream.credentials or _default_google_credentials()
        if not credentials.valid:
            credentials.refresh(Request())
        credentials.apply(headers)
    return headers


@cache
def _default_google_credentials() -> Any:
    import google.auth

    return google.auth.default(scopes=[_GOOGLE_SCOPE])[0]
