"""The `Turn` that a translated request returns."""

from tests.support.reading import payloads
from tests.support.requests import RICH, client_stream, translate
from tests.support.streams import Say


def test_a_turn_gives_every_answer_an_id_of_its_own():
    _, turn = translate(RICH["claude"], "claude", "chat")
    assert len({payloads(client_stream(turn, Say("a")))[0]["message"]["id"] for _ in range(2)}) == 2
