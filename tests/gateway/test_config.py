"""Routing files, as people save them."""

import pytest

from streamsig import UsageError
from streamsig.http import Upstream, load_config

TEXT = '# Zürich\n[[upstream]]\nprotocol = "Claude"\nmatch = "a*"\n[traits."*"]\nmax_output_tokens = 8000\n'


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_any_unicode_encoding_and_line_end_is_read(tmp_path, encoding, newline):
    (tmp_path / "routes.toml").write_text(TEXT, encoding, newline=newline)
    config = load_config(tmp_path / "routes.toml")
    assert config.upstreams == [Upstream("claude", match=("a*",))]
    assert config.traits == {"*": {"max_output_tokens": 8000}}


@pytest.mark.parametrize(
    ("data", "saying"),
    [
        (TEXT.encode("latin-1"), "utf-8"),
        (TEXT.replace("Claude", "other").encode(), "upstream 1: unknown protocol"),
        (TEXT.replace('match = "a*"', 'base_url = ""').encode(), "base_url is empty"),
        (TEXT.replace("max_output", "most").encode(), "most_tokens"),
    ],
)
def test_a_mistake_is_named(tmp_path, data, saying):
    (tmp_path / "routes.toml").write_bytes(data)
    with pytest.raises(UsageError, match=saying):
        load_config(tmp_path / "routes.toml")
