"""Random histories and settings, from every client to every upstream."""

import copy
import json
import random
import re

import pytest

from streamsig import translate_request
from streamsig.errors import NoSearchError, RequestError
from tests.support import rules
from tests.support.histories import CLIENTS, History, settings
from tests.support.requests import translate
from tests.support.streams import PROTOCOLS

SEEDS = range(25)
OUR_MARKS = re.compile(r'"(claude|gemini|chat|hosted|summary|responses):|__ss_|c3RyZWFtc2ln|streamsig-')
WRONG_VALUES = (None, 0, -1, 1.5, True, "", "\ud83d", [], {}, [None], [[]], [{}], {"type": []}, 10**30)

every_pair = pytest.mark.parametrize(("client", "upstream"), [(c, u) for c in CLIENTS for u in PROTOCOLS])


def without_breakpoints(body, upstream):
    text = json.dumps(body[rules.HISTORY[upstream]])
    return json.loads(text, object_hook=lambda fields: {k: v for k, v in fields.items() if k != "cache_control"})


def members(value):
    """Yield every list or object inside, with each of its keys."""
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from members(value[key])


@every_pair
def test_words_arrive_and_signatures_reach_only_their_issuer(client, upstream):
    for seed in SEEDS:
        rng, is_tidy = random.Random(seed), seed % 3 == 0
        history = History(rng, is_tidy, in_ids=seed % 2)
        try:
            _, turn = translate(history.request(client) | settings(rng, client), client, upstream)
        except NoSearchError:
            continue
        sent = turn.body.decode()
        assert all(word in sent for word in history.words) and not OUR_MARKS.search(sent), seed
        own = {sealed for sealed, issuer in history.sealed.items() if issuer == upstream}
        arrived = {sealed for sealed in history.sealed if sealed in sent}
        is_noted = any(note.code in ("signature_dropped", "content_dropped") for note in turn.notes)
        assert arrived == own or (arrived < own and is_noted and not is_tidy), seed


@pytest.mark.parametrize(("client", "upstream"), [(c, u) for c in CLIENTS for u in PROTOCOLS if c != u])
def test_appending_a_turn_only_appends(client, upstream):
    for seed in SEEDS:
        history = History(random.Random(seed), is_tidy=True, in_ids=seed % 2)
        whole = without_breakpoints(translate(history.request(client), client, upstream)[0], upstream)
        for end in history.ends:
            start = without_breakpoints(translate(history.request(client, end), client, upstream)[0], upstream)
            assert whole[: len(start)] == start, seed


@every_pair
def test_a_wrong_type_in_any_field_raises_nothing_but_a_request_error(client, upstream):
    refused = 0
    for seed in SEEDS:
        rng = random.Random(seed)
        body = copy.deepcopy(History(rng, in_ids=seed % 2).request(client) | settings(rng, client))
        holder, key = rng.choice(list(members(body)))
        holder[key] = rng.choice(WRONG_VALUES)
        try:
            translate_request(json.dumps(body).encode(), client=client, upstream=upstream, model="m")
        except RequestError:
            refused += 1
    assert refused or client == upstream
