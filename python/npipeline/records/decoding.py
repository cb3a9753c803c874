"""A file's text, a block at a time, and the way back to any place in it."""

import codecs
from bisect import bisect_right
from operator import itemgetter
from typing import IO

from npipeline.model.errors import RecordError

# The byte at which a block begins, its encoding, the decoder's state there, and the text to skip.
Place = tuple[int, str, tuple[bytes, int], int]

_BYTE_ORDER_MARK = "\ufeff"


class TextReader:
    """Decodes an open file. An offset counts the bytes, as UTF-8, of the text that it has given.

    Attributes:
        keeps_places: Whether `place_of` may be called.
    """

    def __init__(
        self, file: IO[bytes], name: str, encoding: str, keeps_places: bool = False
    ) -> None:
        self._file = file
        self.name = name
        self._encoding = encoding
        self.keeps_places = keeps_places
        self._decoder = codecs.getincrementaldecoder(encoding)()
        self._bytes_read = 0
        self._unread = ""
        # The offset, the byte and the decoder's state at the start of each recent block.
        self._blocks: list[tuple[int, int, tuple[bytes, int]]] = []

    def sample(self, size: int, is_patient: bool = False) -> str:
        """Give the start of the text, which the first `read` gives again.

        A pipe gives what it has, unless this `is_patient` and waits for the whole size.
        """
        state, text = self._decoder.getstate(), self._decode(size)
        while is_patient and self._bytes_read < size and (more := self._decode(size)):
            text += more
        self._unread = text.removeprefix(_BYTE_ORDER_MARK)
        self._blocks = [(0 if text == self._unread else -len(codecs.BOM_UTF8), 0, state)]
        if "\0" in self._unread[:4]:
            raise self._error("it holds zero bytes, as UTF-16 does")
        return self._unread

    def read(self, size: int, offset: int) -> str:
        """Give the text at `offset`, which is where the last ended. It is empty at the end."""
        text, self._unread = self._unread, ""
        if not text and self.keeps_places:
            self._blocks.append((offset, self._bytes_read, self._decoder.getstate()))
        return text or self._decode(size)

    def size_of(self, text: str) -> int:
        """Give how far a text moves the offset, which matters only if it `keeps_places`."""
        return len(text.encode() if self.keeps_places and not text.isascii() else text)

    def place_of(self, offset: int) -> Place:
        """Give what `seek` takes. No earlier offset may be asked for after this."""
        del self._blocks[: bisect_right(self._blocks, offset, key=itemgetter(0)) - 1]
        start, byte, state = self._blocks[0]
        return byte, self._encoding, state, offset - start

    def seek(self, place: Place) -> None:
        """Go to a place, and count offsets from there. It may be of another encoding."""
        byte, encoding, state, to_skip = place
        decoder = codecs.getincrementaldecoder(encoding)()
        decoder.setstate(state)
        self._file.seek(byte)
        # No byte gives more than four of UTF-8, so this stops just where the text does.
        while to_skip > 0 and (data := self._file.read(max(to_skip // 8, 1))):
            to_skip -= len(decoder.decode(data).encode())
        if encoding == self._encoding:
            self._decoder = decoder
        else:
            self._decoder.setstate((b"", self._decoder.getstate()[1]))
        self._bytes_read, self._unread, self._blocks = self._file.tell(), "", []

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
            self.name,
        )
