import re
import shlex

import pytest

import streamsig
from streamsig import cli


def output_of(capsys, *arguments):
    with pytest.raises(SystemExit) as end:
        cli.main(arguments)
    assert end.value.code == 0
    return capsys.readouterr().out


def test_version(capsys):
    assert output_of(capsys, "--version") == f"streamsig {streamsig.__version__}\n"


def test_each_commands_help_ends_with_an_example_that_it_accepts(capsys, monkeypatch):
    names = re.findall(r"^    (\w+)", output_of(capsys, "--help"), re.M)
    assert {"replay", "serve"} < set(names)
    for name in names:
        program, *arguments = shlex.split(output_of(capsys, name, "--help").splitlines()[-1])
        monkeypatch.setattr(getattr(cli, name), "run", lambda _: 7)
        assert (program, arguments[0], cli.main(arguments)) == ("streamsig", name, 7)
