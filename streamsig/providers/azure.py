"""Azure's resources, each of which has a host of its own."""

from urllib.parse import urlsplit

from streamsig.providers.api import Api


class Azure(Api):
    def __init__(self, path: str) -> None:
        self._path = path

    def root(self, base_url: str, region: str | None, project: str | None) -> str:
        return base_url if urlsplit(base_url).path else base_url + self._path  # the portal shows only the host

    def is_bearer(self, key: str, project: str | None) -> bool:
        return key.startswith("eyJ")  # an Entra token is a JWT
