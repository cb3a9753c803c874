"""One worker of a concurrent step, written once for threads and tasks."""

from collections.abc import Awaitable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from npipeline._core import Seat
from npipeline.model.errors import PipelineCancelled
from npipeline.model.waiting import suspend
from npipeline.runtime.calls.executor import Executor
from npipeline.runtime.calls.recovery import current_seat
from npipeline.runtime.calls.remote import Remote, spill
from npipeline.runtime.forks import end_fork

if TYPE_CHECKING:
    from npipeline.runtime.calls.crew import Crew
    from npipeline.runtime.interrupter import Interrupter


class Worker:
    """Takes items from its seat, and sees each through all of its attempts.

    It is the `Output` of its own item.

    Attributes:
        is_calling: It may be in a call, or in `setup`, rather than cleaning up.
    """

    interrupter: "Interrupter | None" = None

    def __init__(self, crew: "Crew", seat: Seat, executor: Executor) -> None:
        self.executor = executor
        self.is_calling = True
        self.put, self.put_many = seat.put, seat.put_many
        self._crew = crew
        self._seat = seat
        self._output = self if crew.expands else None

    async def live(self) -> None:
        """Work until it is needed no more. Errors go to the run."""
        crew, executor, has_started = self._crew, self.executor, False
        # A task's scopes are held here, since each of its resumptions pays for every frame.
        with ExitStack() as scopes:
            try:
                current_seat.set(self._seat)
                executor.open()
                has_started = True
                await self._begin(scopes)
            except BaseException as error:
                place = f"at item {position}" if (position := self._seat.position) else None
                crew.blame(error, place if has_started else "while a worker was set up")
            finally:
                self.is_calling = False
                crew.worker_stopped_calling()
                try:
                    executor.close()
                except BaseException as error:
                    crew.blame(error, "in dispose()")

    def _begin(self, scopes: ExitStack) -> Awaitable[None]:
        if isinstance(self.executor, Remote):
            return self._work_in_chunks(self.executor)
        if not self._crew.stage.is_task:
            return self._work()
        from npipeline.runtime.interrupter import Interrupter, softened

        self.interrupter = Interrupter(scopes, "stopped", can_protect=self._crew.expands)
        return softened(self._work(), self.interrupter.soften)

    async def room(self) -> None:
        """Wait until its item may have more outputs."""
        try:
            await self._crew.stage.sleep(self._seat.signal)
        except BaseException:
            # Its generator is closed next, and that must not be cancelled.
            if self.interrupter:
                self.interrupter.protect()
            raise

    def _rest(self) -> Awaitable[None]:
        """Wait for an item. It need not watch for a halt, since the crew is then dismissed."""
        signal, stage = self._seat.signal, self._crew.stage
        return suspend(signal) if stage.is_task else stage.run.clock.sleep(signal, None, False)

    async def _work(self) -> None:
        crew, seat, executor = self._crew, self._seat, self.executor
        swap, nothing = seat.swap, crew.nothing
        call, is_awaited = executor.as_function(crew.stage.is_task)
        if crew.expands:
            call, is_awaited = lambda item: executor.run(item, self), True
        while not crew.is_dismissed:
            item = seat.take()
            try:
                while item is not nothing:
                    item = swap(await call(item) if is_awaited else call(item))
            except Exception as error:
                errors = [error]
            else:
                if crew.stage.state.halted and crew.stage.run.supervisor.is_in_fork:
                    end_fork()
                if seat.is_spare:
                    return
                await self._rest()
                continue
            await self._recover(item, errors)

    async def _work_in_chunks(self, executor: Remote) -> None:
        crew, seat = self._crew, self._seat

        async def deliver(results: list[Any]) -> None:
            if crew.expands:
                await spill(results, self, seat.skip)
            else:
                seat.finish_many(results)

        while not crew.is_dismissed:
            items = seat.take_many(executor.chunk_size)
            if not items:
                await self._rest()
                continue
            try:
                await executor.run_chunk(items, deliver)
            except Exception as error:
                errors = [error]
            else:
                seat.give_back(kept=0)
                continue
            seat.give_back(kept=1)
            await self._recover(seat.item, errors)

    async def _recover(self, item: object, errors: list[Exception]) -> None:
        """Finish an item that has failed once. In a list, its error is kept by no frame."""
        crew, seat, attempts = self._crew, self._seat, 0
        position = seat.position
        while errors:
            if crew.stage.state.halted and not crew.stage.run.has_failed_for(crew.stage):
                crew.disregard(errors.pop(), position)
                seat.skip()
                return
            attempts += 1
            verdict = await crew.recovery.after_failure(
                item, errors.pop(), position, attempts, seat.has_emitted
            )
            if verdict is False:
                seat.skip()
            elif verdict is True:
                try:
                    seat.finish_many([await self.executor.run(item, self._output)])
                except Exception as error:
                    errors.append(error)
            else:
                crew.blame(verdict, f"at item {position}" if position else None)
                raise PipelineCancelled
