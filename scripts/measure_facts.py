"""Compare `traits_of` with the newest pi-ai catalogue: python -m scripts.measure_facts"""

import tarfile
import tempfile

from scripts.refresh_facts import HOSTS, chat_models, fetch_pi_ai
from streamsig import traits_of
from streamsig.models import facts
from streamsig.models.names import key_of

UNSEEN_HOSTS = ("cloudflare-workers-ai", "fireworks", "github-copilot", "opencode", "vercel-ai-gateway")
"""The table is not made from these, so their names show how it fares on what it has not seen."""


def report(label, pairs, tolerance=0.0):
    """Print how many of the (provider, pi-ai's model) pairs get no window, a wrong one, or the wrong image input."""
    missing = wrong = blinded = misled = any_fault = 0
    for provider, model in pairs:
        traits, window, sees = (
            traits_of(model["id"], provider=provider),
            model["contextWindow"],
            "image" in model["input"],
        )
        is_right = abs((traits.context_window or 0) - window) <= tolerance * window
        missing += traits.context_window is None
        wrong += traits.context_window is not None and not is_right
        blinded += sees and not traits.takes_images
        misled += traits.takes_images and not sees
        any_fault += not is_right or traits.takes_images != sees
    print(f"{label}: {any_fault} of {len(pairs)} differ. Window: {missing} unknown, {wrong} other.", end=" ")
    print(f"Images: {blinded} wrongly refused, {misled} wrongly assumed.")


def measure(path):
    with tarfile.open(path) as archive:
        ours = [
            (host, model)
            for host, names in HOSTS.items()
            if host != facts.ANY_HOST
            for file in names.pi_ai.split()
            for model in chat_models(archive, file)
        ]
        others = [(None, model) for file in UNSEEN_HOSTS for model in chat_models(archive, file)]
    listed = {row.partition("\t")[0] for row in facts.rows_beside(facts.__file__, "facts.tsv")}
    report("Built-in providers, exactly", ours)
    report("The same names without a provider, within 10%", [(None, model) for _, model in ours], 0.1)
    report("Unseen hosts, within 10%", others, 0.1)
    report(
        "Those of their names that the table lacks",
        [pair for pair in others if key_of(pair[1]["id"]) not in listed],
        0.1,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(fetch_pi_ai(folder))
