"""Routing files, as people save them."""

import pytest

from streamsig import UsageError
from streamsig.http import Upstream, load_config
from tests.support.reading import ROOT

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


def loaded(tmp_path, lines):
    (tmp_path / "routes.toml").write_text(f'[[upstream]]\nprotocol = "chat"\n{lines}')
    return load_config(tmp_path / "routes.toml")


def test_variables_are_replaced_once_after_parsing(tmp_path, monkeypatch):
    for name, value in {"KEY": 'a"\\1${HOST}', "HOST": "east.test", "SECRET": "s"}.items():
        monkeypatch.setenv(name, value)
    config = loaded(
        tmp_path,
        """base_url = "https://${HOST}/v1"  # ${UNSET}
        api_key = "${KEY}"
        headers = {x-token = "${SECRET}", x-host = "${HOST}"}
        extra_body = {tags = [{a = "${HOST}:${HOST}"}, "$HOST $5 $${HOST} ${ x }", 1]}""",
    )
    [upstream] = config.upstreams
    assert (upstream.name, upstream.api_key) == ("east.test", 'a"\\1${HOST}')
    assert upstream.extra_body == {"tags": [{"a": "east.test:east.test"}, "$HOST $5 ${HOST} ${ x }", 1]}
    assert config.key_variables == {"KEY", "SECRET"}


@pytest.mark.parametrize(
    ("line", "saying"),
    [
        ('model = "${UNSET}"', "model: the variable UNSET is not set"),
        ('[traits."*"]\nfamily = "${UNSET}"', "the variable UNSET is not set"),
        ('api_key = "${KEY:-private}"', "takes no default"),
        *[(f"timeout = {value}", "timeout") for value in ("0", "-1", "nan", "inf", '"5"', "true")],
        ('effort = "huge"', "effort"),
        ('pool = " "', "pool is empty"),
        ('name = "a\\nb"', "name must be one line"),
        ("extra_body = {private = 2030-01-01}", "such as a date"),
        ('extra_body = "private"', "extra_body"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(tmp_path, line, saying):
    with pytest.raises(UsageError, match=saying) as raised:
        loaded(tmp_path, line)
    assert "private" not in str(raised.value)


def test_the_production_example_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("EAST_KEY", "east-key")
    monkeypatch.setenv("WEST_KEY", "west-key")
    page = (ROOT / "docs/production.md").read_text(encoding="utf-8")
    (tmp_path / "routes.toml").write_text(page.split("```toml\n")[1].split("```")[0])
    upstreams = load_config(tmp_path / "routes.toml").upstreams
    assert [(one.name, one.pool) for one in upstreams] == [("east", "azure"), ("west", "azure"), ("openrouter", None)]
