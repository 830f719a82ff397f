"""Fuzz one target with atheris: python -m fuzz TARGET [libFuzzer's options] [FOLDER of further seeds...]"""

import sys
import tempfile
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["streamsig"]):
    from fuzz.mutation import mutate
    from fuzz.seeds import seeds
    from fuzz.targets import TARGETS


def mutator(data, max_size, seed):
    random = Random(seed)
    changed = mutate(data, random) if random.random() < 0.7 else None
    return changed if changed and len(changed) <= max_size else atheris.Mutate(data, max_size)


if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"{__doc__}\nTargets: {', '.join(TARGETS)}")
program, target, *options = sys.argv
with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(seeds(target)):
        Path(corpus, str(number)).write_bytes(seed)
    defaults = ["-max_total_time=180", "-max_len=16384", "-timeout=10"]
    atheris.Setup([program, corpus, *defaults, *options], TARGETS[target], custom_mutator=mutator)
    atheris.Fuzz()
