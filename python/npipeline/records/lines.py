"""A text as blocks of whole lines."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from npipeline._core import count_line_feeds
from npipeline.model.errors import RecordError
from npipeline.records.decoding import TextReader

MAX_RECORD_SIZE = 64 * 2**20

_BLOCK_SIZE = 64 * 1024


class LineBlock(NamedTuple):
    """Lines that each end in a line feed, the number of the first, and the place of that."""

    text: str
    line: int
    place: Any


def line_blocks(reader: TextReader, place: Any, longest: int) -> Iterator[LineBlock]:
    """Give the text from a block's place, or from the start. Any line end becomes a line feed."""
    reader.sample(_BLOCK_SIZE)
    line, held, offset = 1, "", 0
    if place:
        reader.seek(place[0])
        line = place[1]
    while True:
        # A long line is read in ever larger steps, so that the work on it stays linear.
        size = max(_BLOCK_SIZE, min(len(held), longest - len(held) + 2))
        more = reader.read(size, offset + reader.size_of(held))
        text = held + more
        cut = _end_of_whole_lines(text) if more else len(text)
        whole, held = text[:cut], text[cut:]
        if whole:
            lines = with_line_feeds(whole)
            if len(lines) > longest:
                refuse_long_lines(lines, reader.name, line, longest)
            yield LineBlock(lines, line, reader.keeps_places and (reader.place_of(offset), line))
            line, offset = line + count_line_feeds(lines), offset + reader.size_of(whole)
        refuse_long_lines(held.removesuffix("\r"), reader.name, line, longest)
        if not more:
            return


def _end_of_whole_lines(text: str) -> int:
    """Give where the last line ends. A last CR may be half of a CRLF."""
    feed = text.rfind("\n") + 1
    return max(feed, text.rfind("\r", feed, -1) + 1)


def with_line_feeds(text: str) -> str:
    """End each line, even the last, with a line feed."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n"


def refuse_long_lines(text: str, file: str, first: int, longest: int) -> None:
    """Raise if a line has more than `longest` characters."""
    if len(text) > longest:
        for number, line in enumerate(text.split("\n"), first):
            if len(line) > longest:
                reason = f"this line is longer than {longest} characters. Raise max_record_size="
                raise RecordError(reason, file, number)
