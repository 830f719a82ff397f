"""An edit cannot leave the client without an ending."""

import pytest

from streamsig import UsageError, events
from streamsig.protocols import NAMES
from tests.support.reading import read, run
from tests.support.streams import Say, stream


@pytest.mark.parametrize("client", NAMES)
def test_an_edit_that_drops_finish_ends_in_an_error(client):
    def edit(event):
        return [] if isinstance(event, events.Finish) else [event]

    out, transcoder = run("claude", client, stream("claude", [Say("Hi")]), edit=edit)
    assert isinstance(transcoder.error, UsageError)
    assert "dropped Finish" in read(client, out).error["message"]
