"""Calls user code on the thread or task that asks."""

from collections.abc import AsyncIterable, Callable
from typing import Any

from npipeline._core import refuse_async
from npipeline.graph.operations.work import Work
from npipeline.model.context import PipelineContext
from npipeline.model.stream import is_generator
from npipeline.runtime.calls.executor import Executor, Output, Restricted


class Local(Executor):
    """The innermost layer."""

    def __init__(self, work: Work, context: PipelineContext, in_task: bool) -> None:
        function = work.function
        self._call: Callable[[Any], Any] = function
        if work.node is not None:
            self._call = lambda item: function(item, context)
        self._is_awaited = work.is_awaited
        self._in_task = in_task

    def as_function(self, in_task: bool) -> tuple[Callable[[Any], Any], bool]:
        """Give the user's function."""
        return self._call, self._is_awaited

    async def run(self, item: Any, output: Output | None = None) -> Any:
        """Call the function."""
        result = self._call(item)
        if self._is_awaited:
            result = await result
        elif not self._in_task:
            check_plain(result, is_iterated=output is not None)
        if output is None:
            return result
        if type(result) in (list, tuple):
            output.put_many(result)
        elif self._in_task and isinstance(result, AsyncIterable):
            await _spill_async(aiter(result), output)
        else:
            await _spill(iter(result), output)
        return None


def check_plain(result: object, is_iterated: bool = False) -> None:
    """Fail the run if a `def` gave what only an `async def` could use."""
    try:
        refuse_async(result, is_iterated)
    except TypeError as mistake:
        raise Restricted(mistake) from None


async def _spill(elements: Any, output: Output) -> None:
    put = output.put
    try:
        for element in elements:
            if not put(element):
                await output.room()
    finally:
        if is_generator(elements):
            elements.close()


async def _spill_async(elements: Any, output: Output) -> None:
    put = output.put
    try:
        async for element in elements:
            if not put(element):
                await output.room()
    finally:
        if is_generator(elements):
            await elements.aclose()
