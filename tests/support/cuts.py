"""Random chunk boundaries for property-based tests."""

from hypothesis import strategies as st


def cut(raw, positions):
    edges = [0, *sorted(position % (len(raw) + 1) for position in positions), len(raw)]
    return [raw[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


CUTS = st.lists(st.integers(0, 10_000), max_size=8)
