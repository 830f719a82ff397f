"""CPU time per upstream event, one event per chunk, for streamsig, a floor and the peers."""

import statistics
import sys
from functools import partial
from importlib.metadata import version

from benchmarks import peers
from benchmarks.measure import side_by_side, table
from streamsig import Transcoder
from tests.support import signatures, streams
from tests.support.streams import CROSS, PROTOCOLS, Say, Think, Use

WORDS = "The quick brown fox jumps over the lazy dog, and then says “café”. "
LAST_WORD = "Fin."


def chunks_of(protocol):
    """Return about 600 frames: reasoning, an answer and two calls, in deltas of 12 characters."""
    signature = signatures.ISSUE[protocol]()
    arguments = {"path": "notes.txt", "text": WORDS * 4}
    blocks = [
        Think(WORDS * 30, "" if protocol in ("gemini", "chat") else signature),
        Say((WORDS * 70)[:4680] + LAST_WORD),
    ]
    blocks += [Use("call_1", "write", arguments, signature), Use("call_2", "write", arguments)]
    return list(map(streams.frame, streams.events(protocol, blocks)))


def floor(chunks):
    """Split frames, parse each with `json.loads` and print it with `json.dumps`: the least that a proxy can do."""
    return list(map(peers.framed, peers.parsed(chunks)))


def ours(upstream, client, chunks):
    transcoder = Transcoder(upstream=upstream, client=client)
    return [*map(transcoder.feed, chunks), transcoder.close()]


def ratio(name, transcode, upstream, client, chunks):
    """Return the CPU time as a ratio to the floor, or None if a peer fails to deliver the answer."""
    try:
        if LAST_WORD.encode() not in b"".join(transcode(upstream, client, chunks)):
            raise ValueError("the text did not arrive")
    except Exception as error:
        if name == "streamsig":
            raise
        print(f"{name} {upstream}>{client}: {error!r:.200}", file=sys.stderr)
        return None
    return side_by_side(
        partial(transcode, upstream, client, chunks), partial(floor, chunks), 3 if name == "litellm" else 31
    )[1]


def run():
    contenders = {"streamsig": ours} | peers.INSTALLED
    print(", ".join(f"{name} {version(name)}" for name in contenders), "\n")
    results, rows = {}, []
    for upstream, client in [*CROSS, *zip(PROTOCOLS, PROTOCOLS, strict=True)]:
        chunks = chunks_of(upstream)
        micros = side_by_side(partial(floor, chunks), partial(floor, chunks), 11)[0] / len(chunks) * 1e6
        running = {"streamsig": ours} if upstream == client or "interactions" in (upstream, client) else contenders
        ratios = {name: ratio(name, transcode, upstream, client, chunks) for name, transcode in running.items()}
        own, *others = (ratios.get(name) for name in contenders)
        fastest_peer = min(filter(None, others), default=None)
        cells = [f"{value:.2f}" if value else "-" for value in (own, *others)]
        rows.append(
            [f"{upstream} to {client}", f"{micros:.1f}", *cells, f"{fastest_peer / own:.1f}x" if fastest_peer else "-"]
        )
        if upstream != client:
            results[f"{upstream} to {client}"] = ratios
    table(["Pair", "Floor, µs per event", *contenders, "Lead over the fastest peer"], rows)
    mean = statistics.geometric_mean(ratios["streamsig"] for ratios in results.values())
    print(f"\nGeometric mean across protocols: {mean:.2f} of the floor")
    return results


def draw(results, path):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(8, 6))
    for name, marker in zip(next(iter(results.values())), "osD^", strict=False):
        points = [(ratios[name], row) for row, ratios in enumerate(results.values()) if ratios.get(name)]
        axes.plot(*zip(*points, strict=True), marker, label=name)
    axes.axvline(1, color="grey", linestyle="--", label="json.loads + json.dumps")
    axes.set(xscale="log", xlabel="CPU time as a multiple of the floor (log scale; less is faster)")
    axes.set_yticks(range(len(results)), list(results))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.3)
    axes.legend(
        loc="lower center",
        bbox_to_anchor=(0.42, 1),
        ncols=5,
        frameon=False,
        fontsize=9,
        columnspacing=1,
        handletextpad=0.3,
    )
    figure.savefig(path, bbox_inches="tight", dpi=110, metadata={"Software": None} if path.endswith(".png") else None)
