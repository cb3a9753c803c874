"""Sends one barrier at a time: snapshot all, make durable, commit sinks, commit sources.

It has a thread of its own. Others only set a flag or an answer, and then notify it, so that a
signal handler may ask for a drain.
"""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from npipeline._core import Signal
from npipeline.model.checkpoints import Checkpoints
from npipeline.model.context import get_logger
from npipeline.model.errors import CheckpointError
from npipeline.model.waiting import Latch, block
from npipeline.runtime import stopping
from npipeline.runtime.barriers.format import Checkpoint, Entry
from npipeline.runtime.barriers.identity import (
    keys_of,
    predecessors,
    refuse_changes,
    shape_of,
)
from npipeline.runtime.barriers.keeper import Keeper
from npipeline.runtime.barriers.participant import Participant, Round
from npipeline.runtime.barriers.store import Store
from npipeline.runtime.loop import GRACE, make_thread
from npipeline.runtime.queues import passed_on

if TYPE_CHECKING:
    from npipeline.runtime.run import Run
    from npipeline.runtime.stage import Stage

_ACKNOWLEDGE_EVERY = 1.0
_SAFE_POINT_PATIENCE = 10.0


class _Interrupted(Exception):
    """The run has failed, or its caller has left."""


class Coordinator:
    """The barriers of one run.

    Attributes:
        round: The barrier that is under way.
        steps_resumed: How many of the steps of a resume all stages have done.
        is_over: There will be no more barriers.
        is_suspended: The run ends here, and another may resume it.
    """

    def __init__(self, run: "Run", checkpoints: Checkpoints | None) -> None:
        self.checkpoints = checkpoints
        self.round: Round | None = None
        self.steps_resumed = 0
        self.is_resumed = self.is_over = self.is_suspended = False
        self.failed = Latch()
        self._run = run
        self._store = checkpoints and Store(checkpoints.folder)
        self._participants: list[Participant] = []
        self._keepers: dict[str, Keeper] = {}
        self._signal = Signal()
        self._thread = make_thread("barriers", self._live)
        self._has_ended = self._is_requested = self._has_caller_left = False
        self._drains_now = self._drains_after_bounded = False
        self.failed.listen(self.notify)

    @property
    def is_running(self) -> bool:
        """Whether the run has yet to wait for it."""
        return self._thread.ident is not None and not self._has_ended

    def start(self) -> None:
        """Open the folder, or refuse to, and give each stage its participant."""
        try:
            self._enlist(self._open_store())
            if self.checkpoints:
                # Before the first item, so that even the earliest crash has a state to go back to.
                self._begin(Round("resume" if self.is_resumed else "save", holds=True))
            self._thread.start()
        except BaseException:
            if self._store and self._thread.ident is None:
                self._store.close()
            raise

    def join(self) -> None:
        """Wait for the last moments of its thread."""
        if self._thread.is_alive():
            self._thread.join(GRACE)

    def add_feeder(self, feeder: "Stage", owner: "Stage") -> None:
        """Give a participant to a stage that reads one stream of another's source."""
        feeder.participant = Participant(feeder, self, owner.participant)
        context, own = owner.members[0].context, feeder.members[0].context
        own.checkpoints, own.restored = context.checkpoints, context.restored
        own._on_barrier_request = self.request
        # It may have been wanted before it was there.
        feeder.members[0].state.summon()

    def notify(self) -> None:
        """Look again at what it waits for."""
        self._signal.notify()

    def request(self) -> None:
        """Send the next barrier as soon as may be."""
        self._is_requested = True
        self.notify()

    def drain(self, unbounded_only: bool) -> None:
        """End the run at a checkpoint: now, or once the bounded sources have ended."""
        self._drains_after_bounded = True
        self._drains_now |= not unbounded_only
        self.notify()

    def caller_left(self) -> None:
        """With checkpoints, a caller that stops reading has not finished the run."""
        self._has_caller_left = self.checkpoints is not None
        self.notify()

    def _open_store(self) -> dict[str, Entry]:
        if not (self._store and self.checkpoints) or not (saved := self._store.open()):
            return {}
        if saved.is_finished and not self.checkpoints.rerun:
            raise CheckpointError(
                f"the run whose checkpoints are in {self.checkpoints.folder} has finished. To "
                "start afresh, give Checkpoints rerun=True, or delete the folder"
            )
        self.is_resumed = not saved.is_finished
        return saved.entries

    def _enlist(self, saved: dict[str, Entry]) -> None:
        graph, fresh = self._run.graph, {}
        keys = keys_of(graph)
        for vertex, after in predecessors(graph, keys).items():
            operation = vertex.operation
            is_set_later = operation.has_own_state and operation.defines("setup")
            shape = "" if is_set_later else shape_of(operation)
            fresh[keys[vertex]] = Entry(vertex.name, shape, after)
        if self.is_resumed and self.checkpoints:
            refuse_changes(fresh, saved, self.checkpoints.folder)
        for stage in self._run.planned:
            stage.participant = participant = Participant(stage, self)
            self._participants.append(participant)
            for member in stage.members:
                key = keys[member.vertex]
                entry = saved.get(key, fresh[key])._replace(name=member.vertex.name)
                member.keeper = Keeper(stage, member, entry, self.checkpoints, self.failed)
                member.context.checkpoints = self.checkpoints
                member.context._on_barrier_request = self.request
                participant.keepers.append(member.keeper)
                self._keepers[key] = member.keeper

    def _live(self) -> None:
        run = self._run
        try:
            self._coordinate()
            self._end()
            for stage in run.planned:
                stage.finished.wait()
            if self._store and not self.is_suspended and run.outcome.failure is None:
                self._store.write(Checkpoint({}, is_finished=True))
        except BaseException as error:
            run.fail(error, "while a checkpoint was written")
            self._end()
            # A node may still be writing where the next run would.
            for stage in run.planned:
                stage.finished.wait()
        finally:
            if self._store:
                self._store.close()
            self._has_ended = True
            run.supervisor.notify()

    def _coordinate(self) -> None:
        try:
            if self.is_resumed:
                self._let_stages_resume()
            while True:
                current = self.round or self._next_round()
                if self._complete(current):
                    return
                self.is_suspended = self.is_over = current.is_last
                self.round, current.is_complete = None, True
                self._wake_all()
                if current.is_last:
                    return
        except _Interrupted:
            if self._has_caller_left and self._run.outcome.failure is None:
                self.is_suspended = True
                stopping.stop(list(self._run.planned))

    def _end(self) -> None:
        self.is_over = True
        self._wake_all()
        self._run.settled(self)

    def _wake_all(self) -> None:
        for participant in self._participants:
            participant.wake()

    def _let_stages_resume(self) -> None:
        """All restore before any is set up, and all are set up before any can stop another."""
        while self.steps_resumed < 2:
            self._wait_for_each(lambda each: each.steps_resumed > self.steps_resumed)
            self.steps_resumed += 1
            self._wake_all()

    def _next_round(self) -> Round:
        every = self.checkpoints.every if self.checkpoints else _ACKNOWLEDGE_EVERY

        def is_due() -> bool:
            has_ended = all(each.final is not None for each in self._participants)
            return has_ended or self._is_requested or self._is_drain_due()

        self._wait(is_due, every)
        self._is_requested, is_last = False, self._is_drain_due()
        return self._begin(Round("save" if self.checkpoints else "flush", is_last, is_last))

    def _is_drain_due(self) -> bool:
        reading = (each.stage.source for each in self._participants if each.final is None)
        return self._drains_now or (
            self._drains_after_bounded and not any(source and source.bounded for source in reading)
        )

    def _begin(self, current: Round) -> Round:
        self.round = current
        for participant in self._participants:
            if participant.stage.source:
                participant.summon()
        return current

    def _complete(self, current: Round) -> bool:
        """See a barrier through. Says whether it found that every stage had ended."""
        self._wait_for_each(lambda each: each.answered is current)
        if current.kind == "resume":
            self._commit({each for each in self._keepers.values() if each.last.node is not None})
            return False
        ended = [each for each in self._participants if each.answered is not current]
        new_states = self._settle(current)
        if self._store:
            self._store.write(Checkpoint({key: each.last for key, each in self._keepers.items()}))
        self._commit(new_states)
        for participant in ended:
            participant.is_released = True
        return len(ended) == len(self._participants)

    def _settle(self, current: Round) -> set[Keeper]:
        """Give each keeper its entry. Returns those that have a new state."""

        def read_all(stage: "Stage") -> bool:
            assert stage.participant is not None
            return stage.participant.answered is current or stage.stopped is None

        passing, new_states = passed_on(self._run.planned, read_all), set()
        for participant in self._participants:
            entries = participant.answer if participant.answered is current else participant.final
            receivers = participant.stage.receivers
            # Items that were dropped by an early stop must not be acknowledged.
            has_arrived = not receivers or not passing.isdisjoint(receivers)
            for keeper in participant.keepers:
                before = keeper.last.node
                keeper.settle(entries.get(keeper) if entries and has_arrived else None)
                if keeper.last.node is not before:
                    new_states.add(keeper)
        return new_states

    def _commit(self, keepers: set[Keeper]) -> None:
        keepers = {each for each in keepers if each.commits and not each.commits_on_success}
        if keepers and self._store:
            self._store.forget_earlier()
        for is_source in (False, True):
            for participant in self._participants:
                for keeper in participant.keepers:
                    if keeper in keepers and keeper.is_source is is_source:
                        participant.order_commit(keeper)
            self._wait(lambda: all(map(_has_committed, self._participants)))

    def _wait_for_each(self, has_done: Callable[[Participant], bool]) -> None:
        """Wait until each stage has done something, or has ended."""

        def awaited() -> list[Participant]:
            return [
                each for each in self._participants if each.final is None and not has_done(each)
            ]

        if self._wait(lambda: not awaited(), _SAFE_POINT_PATIENCE):
            return
        for stage in (each.stage for each in awaited() if each.stage.source):
            if any(each.members[0].state.producing for each in (stage, *stage.feeders)):
                message = "a barrier has waited %g s for %r to yield SAFE_POINT"
                get_logger().warning(message, _SAFE_POINT_PATIENCE, stage.names[0])
        self._wait(lambda: not awaited())

    def _wait(self, condition: Callable[[], bool], timeout: float | None = None) -> bool:
        run = self._run
        until = None if timeout is None else time.monotonic() + timeout
        while True:
            self._signal.clear()
            is_met = condition()
            # After the condition: a stage that a failure has stopped looks like one that ended.
            run.heed_cancellation()
            if run.outcome.failure is not None or self._has_caller_left:
                raise _Interrupted
            left = None if until is None else until - time.monotonic()
            if is_met or (left is not None and left <= 0):
                return is_met
            block(self._signal, left)


def _has_committed(participant: Participant) -> bool:
    is_done = all(keeper.to_commit is None for keeper in participant.keepers)
    return is_done or participant.stage.finished.is_set
