"""Time to import, in fresh interpreters."""

import statistics
import subprocess
import sys

from benchmarks import peers
from benchmarks.measure import table

STATEMENTS = ["import streamsig", "import streamsig; streamsig.Transcoder('gemini', 'claude')"]


def milliseconds(statement):
    code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    # -E: whatever the environment says, bytecode is cached, as it is for an installed package.
    return float(subprocess.check_output([sys.executable, "-E", "-c", code])) * 1000


def run():
    statements = STATEMENTS + ["import llm_rosetta"] * ("llm-rosetta" in peers.INSTALLED)
    rounds = [list(map(milliseconds, statements)) for _ in range(15)]
    medians = map(statistics.median, zip(*rounds, strict=True))
    table(["Statement", "ms"], ([f"`{one}`", f"{median:.0f}"] for one, median in zip(statements, medians, strict=True)))
