import pytest

from streamsig.cli import main


@pytest.fixture
def cli(capsysbinary, tmp_path):
    """Runs the command. An argument that is bytes is saved to a file first."""

    def run(*arguments):
        for argument in arguments:
            if isinstance(argument, bytes):
                (tmp_path / "file").write_bytes(argument)
        status = main([str(tmp_path / "file" if isinstance(argument, bytes) else argument) for argument in arguments])
        out, err = capsysbinary.readouterr()
        return status, out, err.decode()

    return run
