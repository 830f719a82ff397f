"""A synthetic host that also answers the free requests."""

import json
from urllib.parse import urlsplit

from tests.support.upstreams import Handler, Server


class Host(Server):
    """`pages` maps a path to its JSON, to a status and JSON, or to a function of the handler. The rest get `other`."""

    def __init__(self, pages=None, other=(404, "no such page")):
        super().__init__(behave=self._answer)
        self.pages, self.other, self.RequestHandlerClass = pages or {}, other, _Handler

    @property
    def paths(self):
        return [path for path, _ in self.seen]

    def _answer(self, handler):
        page = self.pages.get(urlsplit(handler.path).path, self.other)
        page = page(handler) if callable(page) else page
        status, body = page if isinstance(page, tuple) else (200, page)
        handler.reply(status, body if isinstance(body, bytes) else json.dumps(body).encode())


class _Handler(Handler):
    def do_GET(self):
        self.respond_to(b"")


def error(status, message, **more):
    return status, {"error": {"message": message, **more}}
