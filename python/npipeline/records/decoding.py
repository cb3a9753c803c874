"""A file's text, a block at a time, and the way back to any place in it."""

import codecs
from bisect import bisect_right
from operator import itemgetter
from typing import IO

from npipeline.model.errors import RecordError

# The byte at which a block begins, the decoder's state there, and how much of its text to skip.
Place = tuple[int, tuple[bytes, int], int]

_BYTE_ORDER_MARK = "\ufeff"


class TextReader:
    """Decodes an open file. An offset counts the bytes, as UTF-8, of the text that it has given."""

    def __init__(
        self, file: IO[bytes], name: str, encoding: str, keeps_places: bool = False
    ) -> None:
        self._file = file
        self._name = name
        self._encoding = encoding
        self._keeps_places = keeps_places
        self._decoder = codecs.getincrementaldecoder(encoding)()
        self._bytes_read = 0
        self._unread = ""
        # The offset, the byte and the decoder's state at the start of each recent block.
        self._blocks: list[tuple[int, int, tuple[bytes, int]]] = []

    def sample(self, size: int) -> str:
        """Give the start of the text, which the first `read` gives again."""
        state, text = self._decoder.getstate(), self._decode(size)
        self._unread = text.removeprefix(_BYTE_ORDER_MARK)
        self._blocks = [(0 if text == self._unread else -len(codecs.BOM_UTF8), 0, state)]
        if "\0" in self._unread[:4]:
            raise self._error("it holds zero bytes, as UTF-16 does")
        return self._unread

    def read(self, size: int, offset: int) -> str:
        """Give the text at `offset`, which is where the last ended. It is empty at the end."""
        text, self._unread = self._unread, ""
        if not text and self._keeps_places:
            self._blocks.append((offset, self._bytes_read, self._decoder.getstate()))
        return text or self._decode(size)

    def place_of(self, offset: int) -> Place:
        """Give what `seek` takes. No earlier offset may be asked for after this."""
        del self._blocks[: bisect_right(self._blocks, offset, key=itemgetter(0)) - 1]
        start, byte, state = self._blocks[0]
        return byte, state, offset - start

    def seek(self, place: Place) -> None:
        """Go to a place, and count offsets from there."""
        self._bytes_read, state, skipped = place
        self._file.seek(self._bytes_read)
        self._decoder.setstate(state)
        self._blocks = [(-skipped, self._bytes_read, state)]
        data = bytearray()
        while len(data) < skipped and (text := self._decode(skipped - len(data))):
            data += text.encode()
        self._unread = data[skipped:].decode()

    def _decode(self, size: int) -> str:
        while True:
            data = self._file.read(size)
            self._bytes_read += len(data)
            try:
                text = self._decoder.decode(data, final=not data)
            except UnicodeDecodeError as error:
                offset = self._bytes_read - len(error.object) + error.start
                raise self._error(f"{error.reason} at byte {offset}") from None
            if text or not data:
                return text

    def _error(self, reason: str) -> RecordError:
        return RecordError(
            f"this is not {self._encoding} text: {reason}. Set encoding= to what the file uses, "
            "such as 'cp1252' or 'utf-16'",
            self._name,
        )
