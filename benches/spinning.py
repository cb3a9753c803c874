"""Work for a processor, apart from the other functions so that a worker imports no peer."""

from itertools import repeat


def spin(rounds, number):
    """Small integers need no memory, whose speed differs by a quarter from process to process."""
    for _ in repeat(None, rounds):
        number = (number * 3 + 1) % 61
    return number
