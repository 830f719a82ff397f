import pytest

from streamsig.http import credentials
from tests.support.providers import without_providers_variables


@pytest.fixture(autouse=True)
def without_real_credentials(monkeypatch):
    def refuse(*_, **__):
        pytest.fail("a test must not look for real credentials")

    without_providers_variables(monkeypatch)
    monkeypatch.setattr("botocore.session.Session.get_credentials", refuse)
    monkeypatch.setattr("google.auth.default", refuse)
    credentials._default_aws_credentials.cache_clear()
    credentials._default_google_credentials.cache_clear()
