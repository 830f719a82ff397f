"""Count the JSON inside a request's strings (arguments, packs, carriers) against the same limits as its body."""

from streamsig.errors import LimitError, SignatureError
from streamsig.formats.jsonio import check_shape, count_punctuation
from streamsig.formats.nesting import Nesting
from streamsig.limits import Limits
from streamsig.provenance.carried import CHAT, HOSTED, Carried
from streamsig.provenance.hosted import hosted_json
from streamsig.provenance.packing import decode_base64


class Allowance:
    def __init__(self, limits: Limits, body: bytes = b"") -> None:
        self._limits = limits
        self._documents = [body]
        # Each measure is closer to the number of values than the one before, and slower. Few requests need the last.
        self._measures = [len, count_punctuation, _count_values]
        self._total = len(body)

    def admit(self, document: bytes) -> None:
        """Count JSON that is about to be parsed. Raises LimitError if the request has now passed a limit."""
        self._documents.append(document)
        self._total += self._measures[0](document)
        while self._total > self._limits.max_json_values:
            if len(self._measures) == 1:
                raise blame_request(self._limits.too_many_values())
            del self._measures[0]
            self._total = sum(map(self._measures[0], self._documents))
        if len(document) > self._limits.max_json_depth:
            try:
                check_shape(document, self._limits)
            except LimitError as error:
                raise blame_request(error) from None

    def admit_carrier(self, carried: Carried) -> None:
        if carried.prefix in (CHAT, HOSTED) and carried.signature:
            try:
                self.admit(hosted_json(carried) if carried.prefix == HOSTED else decode_base64(carried.signature))
            except SignatureError:
                return  # the policy drops a damaged carrier


def blame_request(error: LimitError) -> LimitError:
    """Return the same error with a 4xx status."""
    return LimitError(error.message, kind="invalid_request")


def _count_values(document: bytes) -> int:
    nesting = Nesting(counts_values=True)
    nesting.follow(document)
    return nesting.values
