"""One sender and one receiver, an item a call."""

import asyncio
import queue
import threading

from npipeline import Channel

COUNT = 500_000
CAPACITY = 1024


def between_tasks(send, receive):
    async def produce():
        for number in range(COUNT):
            await send(number)

    async def main():
        producer, total = asyncio.create_task(produce()), 0
        for _ in range(COUNT):
            total += await receive()
        await producer
        return total

    return asyncio.run(main())


def between_threads(send, receive):
    def produce():
        for number in range(COUNT):
            send(number)

    producer, total = threading.Thread(target=produce), 0
    producer.start()
    for _ in range(COUNT):
        total += receive()
    producer.join()
    return total


def test_tasks(race):
    def ours():
        channel = Channel(CAPACITY)
        return between_tasks(channel.send, channel.receive)

    def standard():
        items = asyncio.Queue(CAPACITY)
        return between_tasks(items.put, items.get)

    race("channel, tasks", COUNT, ours, {"asyncio.Queue": (standard, 3)})


def test_threads(race):
    def ours():
        channel = Channel(CAPACITY)
        return between_threads(channel.send_blocking, channel.receive_blocking)

    def standard():
        items = queue.Queue(CAPACITY)
        return between_threads(items.put, items.get)

    race("channel, threads", COUNT, ours, {"queue.Queue": (standard, 10)})
