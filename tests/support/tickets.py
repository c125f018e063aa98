"""Made-up support tickets, whose words give their labels away. Model-labelled."""

import random

DESKS = {
    "billing": ["was charged twice", "got a wrong invoice", "want a refund", "paid too much"],
    "repairs": ["have a cracked screen", "found the lid broken", "hear a rattling motor"],
    "shipping": ["still await my parcel", "saw the courier leave", "lost the tracking code"],
}
NAMES = ["Ada", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal"]


def tickets(count, seed=0):
    """Pairs of a text and its desk. No two texts are alike."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        desk = rng.choice(list(DESKS))
        rows.append((f"{rng.choice(NAMES)} {seed}{number}: I {rng.choice(DESKS[desk])}.", desk))
    return rows
