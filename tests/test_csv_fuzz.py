"""The CSV reader beside the standard library's, on any text, cut into blocks anywhere.

`make fuzz` sets `FUZZ_SECONDS`, to go on with further seeds for that long.
"""

import csv
import io
import itertools
import os
import random
import time

from npipeline import PipelineContext, RecordError
from npipeline.records import DelimitedFormat, DelimitedReader

PIECES = [*'ab,,;"" \t\r\n\né😀', "\r\n", '""', ',"', '",', '"\n']
# The first read takes this much, to find the header.
SAMPLE = 64 * 1024


class Trickle(io.BytesIO):
    """Gives the first row at once, and the rest in small pieces."""

    def __init__(self, data, draw):
        super().__init__(data)
        self.draw = draw

    def read(self, size):
        return super().read(min(size, max(SAMPLE - 8 - self.tell(), self.draw.randint(1, 9))))


class Collecting(PipelineContext):
    def reject(self, item, error, behind=0):
        self.rows.append(item)


def ours(text, draw):
    context = Collecting()
    context.rows = rows = []
    form = DelimitedFormat(delimiter=",", header=False)
    try:
        for row in DelimitedReader(Trickle(text.encode(), draw), "fuzz", form, context):
            rows.append(list(row.values()))
    except RecordError as error:
        return rows, error.reason
    return rows, None


def theirs(text):
    """An unclosed quote takes in the row that is added here."""
    *rows, last = csv.reader(io.StringIO(f"{text}\nend", newline=""))
    return rows, None if last == ["end"] else "a quote opens in this row and is not closed"


def is_malformed(text):
    try:
        list(csv.reader(io.StringIO(text, newline=""), strict=True))
    except csv.Error:
        return True
    return False


def significant(rows, problem):
    """We skip blank rows and the empty cells that a spreadsheet adds at the right."""
    trimmed = [list(itertools.dropwhile(lambda c: not c.strip(), reversed(row))) for row in rows]
    return [row[::-1] for row in trimmed if row], problem


def test_any_text_is_split_as_the_standard_library_does():
    end = time.monotonic() + float(os.environ.get("FUZZ_SECONDS", 0))
    for seed in itertools.takewhile(lambda n: n < 500 or time.monotonic() < end, itertools.count()):
        draw = random.Random(seed)
        body = "".join(draw.choices(PIECES, k=draw.randrange(80)))
        text = f"{'x' * (SAMPLE - draw.randrange(8, 40))},y,z\n{body}"
        rows, problem = significant(*ours(text, draw))
        expected, their_problem = significant(*theirs(text))
        if problem and is_malformed(text):
            # A stray quote that swallows lines is refused, where a lenient reader goes on.
            expected, their_problem = expected[: len(rows)], problem
        assert (rows[1:], problem) == (expected[1:], their_problem), (seed, body)
    print(f"{seed + 1} texts")
