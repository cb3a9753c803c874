"""The public channel."""

import asyncio
import gc
import inspect
from functools import partial

import anyio
import anyio.lowlevel
import pytest
from npipeline import Channel, ChannelClosed, ChannelEmpty, ChannelFull
from support import DEADLINE, in_thread


def test_without_waiting():
    channel = Channel[int](2)
    with pytest.raises(ChannelEmpty):
        channel.receive_nowait()
    channel.send_nowait(1)
    channel.send_nowait(None)
    with pytest.raises(ChannelFull):
        channel.send_nowait(3)
    assert (len(channel), channel.capacity, channel.closed) == (2, 2, False)
    channel.close()
    with pytest.raises(ChannelClosed):
        channel.send_nowait(3)
    assert [channel.receive_nowait(), channel.receive_blocking()] == [1, None]
    for receive in (
        channel.receive_nowait,
        channel.receive_blocking,
        channel.receive_many_blocking,
    ):
        with pytest.raises(ChannelClosed):
            receive()


@pytest.mark.parametrize(
    ("capacity", "error"), [(0, ValueError), (1.5, TypeError), (None, TypeError)]
)
def test_a_bad_capacity_is_refused(capacity, error):
    with pytest.raises(error, match="capacity"):
        Channel(capacity)


@pytest.mark.anyio
async def test_any_value_can_be_awaited():
    channel = Channel(1)
    for item in (None, (), (1, 2), StopIteration(3), channel):
        await channel.send(item)
        assert await channel.receive() is item


@pytest.mark.anyio
async def test_many_at_a_time():
    channel, received = Channel(3), []
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(channel.send_many, range(10))
        while len(received) < 10:
            batch = await channel.receive_many(2)
            assert 1 <= len(batch) <= 2
            received += batch
    assert received == list(range(10))


def test_threads_asyncio_and_trio_share_one_channel():
    channel, count, received = Channel(3), 2000, []

    def send(start):
        for number in range(start, start + count):
            channel.send_blocking(number)

    async def send_async(start):
        for number in range(start, start + count):
            await channel.send(number)

    async def receive_async():
        received.append([item async for item in channel])

    def on(backend, *arguments):
        return in_thread(partial(anyio.run, *arguments, backend=backend))

    senders = [
        in_thread(send, 0),
        on("asyncio", send_async, count),
        on("trio", send_async, 2 * count),
    ]
    receivers = [on("asyncio", receive_async), on("trio", receive_async)]
    receivers.append(in_thread(lambda: received.append(list(channel))))
    for thread in senders:
        thread.join(DEADLINE)
    channel.close()
    for thread in receivers:
        thread.join(DEADLINE)
    assert sorted(item for items in received for item in items) == list(range(3 * count))
    for items in received:
        by_sender = sorted(items, key=lambda item: item // count)
        assert by_sender == sorted(items)


@pytest.mark.anyio
@pytest.mark.parametrize("cancel_first", [False, True])
async def test_a_receiver_cancelled_as_an_item_is_sent_loses_nothing(cancel_first):
    channel, received, scope = Channel(1), [], anyio.CancelScope()

    async def receive(scope):
        with scope:
            received.append(await channel.receive())

    with anyio.fail_after(DEADLINE):
        async with anyio.create_task_group() as tasks:
            for each in (scope, anyio.CancelScope()):
                tasks.start_soon(receive, each)
                await anyio.wait_all_tasks_blocked()
            steps = [scope.cancel, partial(channel.send_nowait, "item")]
            for step in steps if cancel_first else reversed(steps):
                step()
            await anyio.wait_all_tasks_blocked()
            tasks.cancel_scope.cancel()
    assert (received, len(channel)) == (["item"], 0)


def test_a_natively_cancelled_receiver_passes_its_wake_up_on():
    async def main():
        channel = Channel(1)
        first, second = (asyncio.create_task(channel.receive()) for _ in range(2))
        await anyio.wait_all_tasks_blocked()
        channel.send_nowait("item")
        first.cancel()
        return await asyncio.wait_for(second, DEADLINE), first.cancelled()

    assert asyncio.run(main()) == ("item", True)


@pytest.mark.anyio
async def test_a_cancelled_send_has_no_effect():
    channel = Channel(1)
    await channel.send(1)
    with anyio.move_on_after(0.01):
        await channel.send(2)
    channel.close()
    assert list(channel) == [1]


def test_a_task_cancelled_before_it_starts_sends_nothing():
    async def main():
        channel = Channel(1)
        task = asyncio.create_task(channel.send(1))
        task.cancel()
        await asyncio.wait([task])
        return len(channel), task.cancelled()

    assert asyncio.run(main()) == (0, True)


@pytest.mark.anyio
async def test_break_loses_nothing():
    channel = Channel(4)
    await channel.send_many(range(4))
    async for _ in channel:
        break
    for _ in channel:
        break
    assert await channel.receive_many() == [2, 3]


@pytest.mark.anyio
async def test_closing_wakes_senders_and_receivers():
    empty, full, woken = Channel(1), Channel(1), []
    full.send_nowait(1)

    async def wait(call):
        with pytest.raises(ChannelClosed):
            await call()
        woken.append(call)

    async with anyio.create_task_group() as tasks:
        for call in (empty.receive, empty.receive, partial(full.send, 2)):
            tasks.start_soon(wait, call)
        await anyio.wait_all_tasks_blocked()
        empty.close()
        full.close()
    assert len(woken) == 3


@pytest.mark.anyio
async def test_a_task_that_never_has_to_wait_still_yields():
    channel = Channel(1)
    with anyio.move_on_after(0.01) as scope:
        while True:
            await channel.send(1)
            await channel.receive()
    assert scope.cancelled_caught


@pytest.mark.anyio
async def test_calls_behave_as_coroutines():
    channel = Channel(3)
    assert inspect.iscoroutinefunction(channel.send)
    first, second = channel.send(1), channel.send(2)
    await second
    await first
    third = channel.send(3)
    with pytest.raises(RuntimeError, match="already awaited"):
        await first
    third.close()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(channel.send, 4)
    with pytest.warns(RuntimeWarning, match="never awaited"):
        channel.send(5)
    with pytest.raises(TypeError):
        channel.send()
    gc.collect()
    assert await channel.receive_many() == [2, 1, 4]


def test_a_receiver_whose_loop_was_closed_passes_its_wake_up_on():
    channel, loop, received = Channel(1), asyncio.new_event_loop(), []
    abandoned = loop.create_task(channel.receive())
    loop.run_until_complete(asyncio.sleep(0))
    loop.set_exception_handler(lambda *_: None)
    loop.close()
    receiver = in_thread(lambda: received.append(channel.receive_blocking()))
    receiver.join(0.05)
    channel.send_nowait("item")
    receiver.join(DEADLINE)
    abandoned.get_coro().close()
    assert received == ["item"]
