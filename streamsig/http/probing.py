"""Ask upstreams, with requests that cost nothing, whether they can serve and which windows their models have."""

import os
import re
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from urllib.parse import quote, urljoin, urlsplit

import httpx
from msgspec import Struct

from streamsig import protocols
from streamsig.errors import StreamsigError
from streamsig.formats.jsonio import JSONObject, dumps, load_object
from streamsig.gateway.outgoing import counting_of, root_of, with_base_query
from streamsig.gateway.replies import Authorize, Send
from streamsig.gateway.routing import Route
from streamsig.gateway.upstreams import Upstream, api_of, has_changing_credentials, key_owner, with_key
from streamsig.http.connections import Connections
from streamsig.http.credentials import fresh_headers
from streamsig.http.libraries import as_failure, chunks_of, read_errors
from streamsig.limits import DEFAULT_LIMITS
from streamsig.protocols.errors import http_error
from streamsig.providers.probes import MODEL_LIST, Probe, identify
from streamsig.translate.turn import translate_request

_PAGE_SECONDS, _TOTAL_SECONDS, _LOAD_SECONDS, _POLL_SECONDS = 5, 20, 600, 0.25
_UNREACHABLE = httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError
_TO_COUNT = dumps({"messages": [{"role": "user", "content": "Hello"}]})
# Some hosts reject a key with 400 or 403, and some answer 401 to a good key that may not read this page.
_BAD_KEY = re.compile(
    r"(invalid|incorrect|wrong|expired).{0,12}(key|token)\b|authentication fail|unregistered callers"
    r"|\b(key|token)\b.{0,40}(invalid|not valid|expired|revoked|leaked|disabled)",
    re.IGNORECASE,
)
_LIMITED_KEY = re.compile(r"\bscopes?\b|insufficient permission|not allowed to", re.IGNORECASE)


class Health(Struct):
    """What a host has said. Without a problem it may work, though it need not have answered."""

    problem: str = ""
    """Why it cannot serve, as a sentence that names it."""
    is_key_problem: bool = False
    windows: dict[str, int] = {}
    cure: str = Probe().cure
    """What to do about a window that is too small."""


class _Page(Struct, frozen=True):
    status: int
    body: bytes

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def fields(self) -> JSONObject:
        """The page's JSON. It is empty for an error or a web page."""
        with suppress(StreamsigError):
            return load_object(self.body) if self.is_success else {}
        return {}

    @property
    def rejection(self) -> str:
        """The host's words if it rejects the key, or else nothing."""
        if self.status not in (400, 401, 403):
            return ""
        error = http_error(self.status, self.body)
        is_about_key = error.kind == "authentication" or _BAD_KEY.search(error.message)
        return error.message if is_about_key and not _LIMITED_KEY.search(error.message) else ""


def probe(
    models: Mapping[Upstream, Collection[str]], to_load: tuple[Upstream, str] | None = None
) -> dict[Upstream, Health]:
    """Ask each upstream about these models, all at once. Only `to_load` is loaded if its window needs that."""
    connections: Connections[httpx.BaseTransport] = Connections(None, None, httpx.HTTPTransport)
    hosts: dict[object, _Host] = {}
    healths = {}
    for upstream, names in models.items():
        host = _Host(upstream, connections)
        host = hosts.setdefault(host.identity, host)  # a routing file may have many upstreams on one account
        host.models += names
        if to_load and to_load[0] == upstream:
            host.model_to_load = to_load[1]
        healths[upstream] = host.health
    deadline = time.monotonic() + _TOTAL_SECONDS
    for thread in [_started(host.examine) for host in hosts.values()]:
        thread.join(deadline - time.monotonic())
    return healths


def _started(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)  # a host that stalls must not keep the program alive
    thread.start()
    return thread


class _Host:
    """One account at one address. `examine` fills in `health`."""

    def __init__(self, given: Upstream, connections: Connections[httpx.BaseTransport]) -> None:
        upstream = self._upstream = with_key(given, needs_key=True, warn=lambda _: None)  # the gateway will warn
        self._route, self._connections = Route(given, upstream), connections
        endpoint = protocols.get(upstream.protocol).endpoint
        self._root = endpoint.root(root_of(upstream))
        self._headers = {"user-agent": "streamsig", **endpoint.headers, **self._route.requests.own_headers}
        self._pages: dict[str, _Page] = {}
        connections.transport_for(Send(self._root, {}, b""))  # this raises if a proxy's variable is faulty

        self.identity = self._url(MODEL_LIST), key_owner(upstream).name, *self._headers.items()
        self.models: list[str] = []
        self.model_to_load = ""
        self.health = Health()

    def examine(self) -> None:
        name, provider = self._upstream.name, self._route.provider
        try:
            probe = provider.probe if provider else identify(self._page(MODEL_LIST).fields)
            self.health.cure = probe.cure
            if rejection := self._rejection(probe):
                self._blame_key(f"{name} {self._key_advice()}: {rejection}")
                return
            for model in dict.fromkeys(self.models):
                if window := self._window(probe, model):
                    self.health.windows[model] = window
        except read_errors() as error:
            words = self._route.secrets.hide_text(as_failure(error).message)
            if isinstance(error, _UNREACHABLE):
                address = urlsplit(self._root).netloc
                place = address if address.startswith(name) else f"{name} at {address}"
                self.health.problem = f"{place} cannot be reached: {words}"

    def _rejection(self, probe: Probe) -> str:
        """A count of tokens is free too. It overrules the key's page, which may want another header than the API."""
        upstream = self._upstream
        has_own_paths = key_owner(upstream).cloud or api_of(upstream).path
        page = self._page(probe.key_page)
        rejection = "" if has_own_paths else page.rejection
        model = next(filter(None, self.models), None)
        if not ((rejection or has_own_paths) and model and counting_of(upstream)):
            return rejection
        turn = translate_request(
            _TO_COUNT,
            client="chat",
            upstream=upstream.protocol,
            model=model,
            provider=self._route.provider,
            project=upstream.project,
        )
        request = self._route.requests.build(turn, "count")
        with suppress(*read_errors()):
            count = self._send(request.url, request.headers, request.body)
            return "" if count.is_success else rejection or count.rejection
        return rejection

    def _key_advice(self) -> str:
        given, key, owner = self._route.given, self._upstream.api_key, key_owner(self._upstream)
        candidates = [given.key_env or "", *owner.key_variables, *os.environ]
        if key and (variable := next((name for name in candidates if os.environ.get(name, "").strip() == key), None)):
            return f"rejects the key in {variable}"
        if key != "" or self._route.requests.own_headers:
            return "rejects its credentials"
        usual = f"set {owner.key_variables[0]}, or " if self._route.provider and owner.key_variables else ""
        return f"needs a key ({usual}name its variable with --key-env or key_env)"

    def _blame_key(self, problem: str) -> None:
        self.health.problem, self.health.is_key_problem = problem, True

    def _window(self, probe: Probe, model: str) -> int | None:
        path = probe.window_page.format(model=quote(model, safe=""))
        page = self._page(path)
        window = probe.read_window(page.fields, model)
        if window or not (probe.load_page and page.fields and model and model == self.model_to_load):
            return window
        # The window shows as soon as loading begins, and a host gives up loading if its client leaves.
        loading = _started(lambda: self._load(probe, model))
        while True:
            loading.join(_POLL_SECONDS)
            has_ended = not loading.is_alive()
            if (window := probe.read_window(self._send(self._url(path), self._headers).fields, model)) or has_ended:
                return window

    def _load(self, probe: Probe, model: str) -> None:
        headers = self._headers | {"content-type": "application/json"}
        with suppress(*read_errors()):
            self._send(self._url(probe.load_page), headers, dumps({"model": model}), _LOAD_SECONDS)

    def _page(self, path: str) -> _Page:
        if path not in self._pages:
            self._pages[path] = self._send(self._url(path), self._headers)
        return self._pages[path]

    def _url(self, path: str) -> str:
        return with_base_query(self._upstream, urljoin(f"{self._root}/", path))

    def _send(self, url: str, headers: dict[str, str], body: bytes = b"", seconds: float = _PAGE_SECONDS) -> _Page:
        try:
            is_static = not has_changing_credentials(self._upstream)
            credentials = {} if is_static else fresh_headers(Authorize(self._upstream, url, body))
        except StreamsigError as error:
            self._blame_key(f"{self._upstream.name}: {error.message}")
            raise
        timeout = httpx.Timeout(seconds, connect=_PAGE_SECONDS).as_dict()
        method, extensions = "POST" if body else "GET", {"timeout": timeout}
        request = httpx.Request(method, url, headers=headers | credentials, content=body, extensions=extensions)
        transport, data = self._connections.transport_for(Send(url, {}, b"", needs_new_connection=True)), bytearray()
        with closing(transport.handle_request(request)) as response:
            for chunk in chunks_of(response):
                data += chunk
                if len(data) > DEFAULT_LIMITS.max_event_bytes:
                    raise DEFAULT_LIMITS.exceeded("max_event_bytes", "the page")
        is_error = response.status_code >= 400
        secrets = self._route.secrets_with(credentials)
        return _Page(response.status_code, secrets.hide(bytes(data)) if is_error else bytes(data))
