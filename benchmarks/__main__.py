"""Run the benchmarks, each side by side with what it is compared to, and print Markdown tables."""

import argparse
import os
import platform

from benchmarks import growth, hostile, load, proxy, requests, speed, stored

PARTS = {
    "speed": speed,
    "requests": requests,
    "growth": growth,
    "hostile": hostile,
    "proxy": proxy,
    "load": load,
    "stored": stored,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default, all")
parser.add_argument("--chart", metavar="FILE", help="draw the speed results as a chart in this file")
parser.add_argument("--peers", metavar="VENV", help="for proxy: the environment that holds the other gateways")
parser.add_argument("--rounds", type=int, default=proxy.ROUNDS, help="for proxy (default: %(default)s)")
parser.add_argument("--streams", type=int, default=load.STREAMS, help="for load (default: %(default)s)")
options = parser.parse_args()
if unknown := set(options.parts) - PARTS.keys():
    parser.error(f"no such part: {', '.join(unknown)}")

arguments = {"proxy": (options.peers, options.rounds), "load": (options.streams,)}
print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
for name in options.parts or PARTS:
    print(f"\n## {name}\n", flush=True)
    results = PARTS[name].run(*arguments.get(name, ()))
    if name == "speed" and options.chart:
        speed.draw(results, options.chart)
