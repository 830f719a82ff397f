"""The examples of docs/clients.md, through the proxy. Each is skipped unless its framework is installed."""

import re

import pytest

from tests.support import rules
from tests.support.reading import ROOT
from tests.support.streams import MODELS
from tests.support.upstreams import FakeUpstream, Server, serve

PAGE = (ROOT / "docs/clients.md").read_text(encoding="utf-8")
SHARED, *EXAMPLES = re.findall(r"^```python\n(.*?)^```$", PAGE, re.M | re.S)
STEPS = [[("weather", {"city": "Oslo"}), ("weather", {"city": "Kyoto"})], [("weather", {"city": "Lima"})]]


def package_of(example):
    return example.split()[1].partition(".")[0]


@pytest.mark.usefixtures("only_loopback")
@pytest.mark.filterwarnings("ignore")  # the frameworks' own
@pytest.mark.parametrize("upstream", ["claude", "gemini", "responses"])
@pytest.mark.parametrize("example", EXAMPLES, ids=package_of)
def test_an_example_brings_every_signature_home(example, upstream, tmp_path, capsys, monkeypatch):
    pytest.importorskip(package_of(example))
    # The usual rules allow no strict tools, which these frameworks ask for.
    monkeypatch.setitem(rules.CHECKS, "responses", lambda body: rules.responses(body | {"tools": []}))
    fake = FakeUpstream(upstream, STEPS)
    with Server(fake) as server:
        options = "--upstream", upstream, "--model", MODELS[upstream], "--base-url", server.url
        with serve(*options, log=tmp_path / "log") as (url, _):
            names = {}
            exec(SHARED, names)
            exec(example, names | {"BASE_URL": f"{url}/v1"})
    assert capsys.readouterr().out.endswith("It is sunny.\n")
    assert len(fake.requests) == 3
    fake.assert_every_signature_came_back()
