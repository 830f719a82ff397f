"""Run the fuzz targets without the fuzzer, on their seeds, a few mutations and inputs that once failed."""

from random import Random

import pytest

from fuzz.mutation import mutate
from fuzz.seeds import seeds
from fuzz.targets import TARGETS

FINDINGS = {
    "a backslash outside a string, at the end of a chunk": ("framing", b"{ \\]\n".ljust(63)),
}


@pytest.mark.parametrize("finding", FINDINGS)
def test_findings(finding):
    target, data = FINDINGS[finding]
    TARGETS[target](data)


@pytest.mark.parametrize("target", TARGETS)
def test_seeds_and_their_mutations(target):
    random = Random(target)
    for data in seeds(target):
        for _ in range(10):
            TARGETS[target](data)
            data = mutate(data, random) or data[:-1]
