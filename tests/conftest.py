import gc
import socket

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support.offline import refuse_other_hosts  # noqa: E402
from tests.support.providers import without_providers_variables  # noqa: E402

refuse_other_hosts()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Hide the SDKs' thousands of classes from the garbage collector, which would scan them again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def with_a_dead_https_proxy():
    """Keep the tests' child processes from the vendors too. This port is ours, and refuses every connection.

    It also makes `Proxy` reach a vendor's URL through httpx, where a test can stand in for the vendor.
    """
    with socket.socket() as dead, pytest.MonkeyPatch.context() as patch:
        dead.bind(("127.0.0.1", 0))
        for name in ("https_proxy", "no_proxy"):  # these would outrank the names in capitals
            patch.delenv(name, raising=False)
        patch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{dead.getsockname()[1]}")
        patch.setenv("NO_PROXY", "127.0.0.1,localhost")
        yield


@pytest.fixture(autouse=True)
def without_the_users_settings(monkeypatch):
    without_providers_variables(monkeypatch)
    monkeypatch.delenv("STREAMSIG_TOKEN", raising=False)


@pytest.fixture(scope="session")
def only_loopback():
    """Other projects' programs may call home, so their tests run only where no other host can be reached."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("needs a network namespace with only loopback: unshare -rn sh -c 'ip link set lo up && pytest'")


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
