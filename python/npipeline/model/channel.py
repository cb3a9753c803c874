"""The public channel. The native base does what needs no waiting, and this does the rest."""

import sys
from collections.abc import Callable, Iterable
from functools import update_wrapper
from typing import Any, Self, TypeVar, cast

from npipeline._core import ChannelBase, ChannelMethod, Signal
from npipeline.model.errors import ChannelClosed, ChannelEmpty, ChannelFull
from npipeline.model.options import check_count
from npipeline.model.waiting import block, checkpoint, suspend

T = TypeVar("T")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

# Tries once, and gives what is falsy if it has to wait for the signal.
_Attempt = Callable[[Signal | None], R]


def _tried_natively(method: F) -> F:
    """Have the core try first to send the method's argument, or to receive if it takes none.

    The method itself runs only if that cannot be done at once.
    """
    sends = method.__code__.co_argcount == 2
    return cast("F", update_wrapper(ChannelMethod(method, sends), method))


class Channel(ChannelBase[T]):
    """A bounded queue that any number of threads, asyncio tasks and trio tasks may share.

    Each item goes to one receiver, in the order sent. A cancelled `send` or `receive` has no
    effect, and leaving a `for` or `async for` loses nothing. Both loops end when the channel is
    closed and empty. `len(channel)` is the number of items waiting.
    """

    __slots__ = ("__weakref__",)

    def __new__(cls, capacity: int) -> Self:
        """Make a channel that holds at most `capacity` items."""
        return super().__new__(cls, check_count("Channel", "capacity", capacity))

    def __repr__(self) -> str:
        return f"<Channel {len(self)}/{self.capacity}{' closed' if self.closed else ''}>"

    @_tried_natively
    async def send(self, item: T, /) -> None:
        """Send an item, waiting while the channel is full. Raises `ChannelClosed` if closed."""
        await self._retry(self._sender([item]))

    @_tried_natively
    async def receive(self) -> T:
        """Take the next item, waiting for one. Raises `ChannelClosed` once closed and empty."""
        return (await self.receive_many(1))[0]

    async def send_many(self, items: Iterable[T], /) -> None:
        """Send each item in turn. If it is cancelled or closed part-way, those sent stay sent."""
        await self._retry(self._sender(list(items)))

    async def receive_many(self, max_items: int | None = None) -> list[T]:
        """Wait for an item, and take all that are ready, up to `max_items`."""
        return await self._retry(self._receiver(max_items))

    def send_many_blocking(self, items: Iterable[T], /) -> None:
        """Do as `send_many`, blocking this thread."""
        self._retry_blocking(self._sender(list(items)))

    def receive_many_blocking(self, max_items: int | None = None) -> list[T]:
        """Do as `receive_many`, blocking this thread."""
        return self._retry_blocking(self._receiver(max_items))

    def __aiter__(self) -> Self:
        return self

    @_tried_natively
    async def __anext__(self) -> T:
        try:
            return (await self.receive_many(1))[0]
        except ChannelClosed:
            raise StopAsyncIteration from None

    # The native methods of the same names fall back to these.

    def _send_blocking(self, item: T) -> None:
        self._retry_blocking(self._sender([item]))

    def _receive_blocking(self) -> T:
        return self._retry_blocking(self._receiver(1))[0]

    def _next_blocking(self) -> T:
        try:
            return self._receive_blocking()
        except ChannelClosed:
            raise StopIteration from None

    def _send_nowait(self, item: T) -> None:
        if not self._sender([item])(None):
            raise ChannelFull(f"the channel already holds {self.capacity} items")

    def _receive_nowait(self) -> T:
        for item in self._receiver(1)(None):
            return item
        raise ChannelEmpty("the channel holds no item")

    def _sender(self, items: list[T]) -> _Attempt[bool]:
        sent = 0

        def attempt(signal: Signal | None) -> bool:
            nonlocal sent
            reached = self._send_some(items, sent, signal)
            if reached is None:
                raise ChannelClosed("the channel is closed")
            sent = reached
            return sent == len(items)

        return attempt

    def _receiver(self, max_items: int | None) -> _Attempt[list[T]]:
        most = sys.maxsize if max_items is None else max_items
        if most != 1:
            most = check_count("receive_many", "max_items", most)

        def attempt(signal: Signal | None) -> list[T]:
            items = self._receive_some(most, signal)
            if items is None:
                raise ChannelClosed("the channel is closed and empty")
            return items

        return attempt

    def _retry_blocking(self, attempt: _Attempt[R]) -> R:
        signal = Signal()
        try:
            while not (result := attempt(signal)):
                block(signal)
                signal.clear()
        except BaseException:
            self._withdraw(signal)
            signal.clear()
            raise
        return result

    async def _retry(self, attempt: _Attempt[R]) -> R:
        # A task yields before it acts, never after, so that cancelling it has no effect.
        if self._is_overdue():
            await checkpoint()
            self._yielded()
        signal = Signal()
        try:
            while not (result := attempt(signal)):
                await suspend(signal, None, lambda: self._withdraw(signal))
                signal.clear()
                self._yielded()
        except BaseException:
            self._withdraw(signal)
            signal.clear()
            raise
        return result
