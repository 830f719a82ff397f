"""Run the benchmarks, each side by side with what it is compared to, and print Markdown tables."""

import argparse
import os
import platform

from benchmarks import growth, hostile, load, requests, speed

PARTS = {"speed": speed, "requests": requests, "growth": growth, "hostile": hostile, "load": load}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default, all")
parser.add_argument("--chart", metavar="FILE", help="draw the speed results as a chart in this file")
options = parser.parse_args()
if unknown := set(options.parts) - PARTS.keys():
    parser.error(f"no such part: {', '.join(unknown)}")

print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
for name in options.parts or PARTS:
    print(f"\n## {name}\n", flush=True)
    results = PARTS[name].run()
    if name == "speed" and options.chart:
        speed.draw(results, options.chart)
