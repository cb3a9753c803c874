"""The stream that sinks and stream transforms read."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sequence
from itertools import islice
from types import AsyncGeneratorType, GeneratorType
from typing import Any, Generic, TypeVar, cast

from npipeline._core import Driver
from npipeline.model.options import check_count

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_LARGEST_BATCH = 4096


class DataStream(Generic[T_co]):
    """Items to read with `for` in a `def`, or `async for` in an `async def`.

    A pipeline's stream is read once: a second loop goes on where the first stopped. To test a
    node by calling it, wrap any iterable or async iterable: `DataStream([1, 2, 3])`.
    """

    def __init__(self, items: Iterable[T_co] | AsyncIterable[T_co]) -> None:
        self._items = items
        self._is_async = is_async_only(items)
        self._iterator: Any = None

    def _start(self) -> Any:
        if self._iterator is None:
            items: Any = self._items
            self._iterator = aiter(items) if self._is_async else iter(items)
        return self._iterator

    def __iter__(self) -> Iterator[T_co]:
        if self._is_async:
            raise TypeError("this stream is async: read it with `async for`")
        return cast("Iterator[T_co]", self._start())

    def __aiter__(self) -> AsyncIterator[T_co]:
        if self._is_async:
            return cast("AsyncIterator[T_co]", self._start())
        return _AsyncView(self._start())

    def batches(self, size: int | None = None) -> "DataStream[list[T_co]]":
        """Give lists of whatever is ready: never empty, and of at most `size` (default 4,096).

        It waits for the first item of a list and for no other. For full lists, use `batch`.
        """
        most = _LARGEST_BATCH if size is None else check_count("batches", "size", size)
        iterator = self._start()

        def from_first(first: T_co) -> list[T_co]:  # type: ignore[misc]
            batch = [first]
            if isinstance(iterator, Driver):
                iterator.fill(batch, most)
            elif isinstance(self._items, Sequence):
                batch.extend(islice(iterator, most - 1))
            return batch

        return DataStream((_AsyncMap if self._is_async else map)(from_first, iterator))


def is_async_only(items: object) -> bool:
    """Say whether it can be read only by `async for`."""
    if isinstance(items, DataStream):
        return items._is_async
    return isinstance(items, AsyncIterable) and not isinstance(items, Iterable)


def is_generator(items: object) -> bool:
    """Say whether it is a generator of either colour, which only its reader can close."""
    return isinstance(items, GeneratorType | AsyncGeneratorType)


# These two are classes because an async generator is finished by a timeout or a `break`.


class _AsyncView(AsyncIterator[T]):
    def __init__(self, iterator: Iterator[T]) -> None:
        self._iterator = iterator

    async def __anext__(self) -> T:
        try:
            return next(self._iterator)
        except StopIteration:
            raise StopAsyncIteration from None


class _AsyncMap(AsyncIterator[T]):
    def __init__(self, function: Callable[[Any], T], iterator: AsyncIterator[Any]) -> None:
        self._function = function
        self._iterator = iterator

    async def __anext__(self) -> T:
        return self._function(await anext(self._iterator))
