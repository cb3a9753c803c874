"""One node's state: taking it, giving it back, and committing it."""

import copy
import inspect
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from npipeline._core import Chain
from npipeline.graph.operations.sources import Source
from npipeline.model.checkpoints import Checkpoints
from npipeline.model.errors import CheckpointError
from npipeline.runtime.barriers import pickling
from npipeline.runtime.barriers.bookmark import Bookmark
from npipeline.runtime.barriers.format import Entry, Status
from npipeline.runtime.barriers.identity import has_state, shape_of
from npipeline.runtime.barriers.resuming import refuse_changes
from npipeline.runtime.member import Member
from npipeline.runtime.streams import SourceOpener

if TYPE_CHECKING:
    from npipeline.runtime.stage import Stage


class Keeper:
    """Runs on its stage's thread or task, but for `settle`, which the coordinator calls.

    Attributes:
        last: The node's entry in the last barrier that was completed, perhaps by an earlier run.
        to_commit: A state that is durable, until its `commit` has returned.
    """

    def __init__(
        self, stage: "Stage", member: Member, entry: Entry, checkpoints: Checkpoints | None
    ) -> None:
        operation = member.operation
        self.member = member
        self.last = entry
        self.to_commit: Any = None
        self.is_source = isinstance(operation, Source)
        self.commits = operation.defines("commit")
        self.is_committing = False
        self._stage = stage
        self._operation = operation
        self._checkpoints = checkpoints
        self._bookmark: Bookmark | None = None
        self._operator_state: Any = None

    @property
    def is_over(self) -> bool:
        """Whether it has given all of its output, so that on a resume it must give no more."""
        operation = self._operation
        emits = self.is_source or operation.pulls or operation.has_own_state
        return emits and self.last.status != "running"

    @property
    def commits_on_success(self) -> bool:
        """Whether it is a source that waits for the end of the run to acknowledge."""
        source = self._operation
        return isinstance(source, Source) and source.bounded and self._checkpoints is None

    # Resuming.

    async def restore(self) -> None:
        """Give the node its state and its counts."""
        member, entry = self.member, self.last
        if entry.counts is not None:
            member.count_from(entry.counts)
        if entry.operator is not None and (self.is_source or not self.is_over):
            self._operator_state = self._unpickled(entry.operator)
        if entry.node is not None:
            restore = partial(self._operation.node.restore, self._unpickled(entry.node))
            member.context.restored = bool(await self._call("restore()", restore))

    def resume_source(self, opener: SourceOpener) -> None:
        """Have the source pass over what it has read."""
        if self._checkpoints is None:
            return
        self._bookmark = Bookmark(opener)
        if self._operator_state is not None:
            state, self._operator_state = self._operator_state, None
            self._bookmark.resume(state, has_ended=self.last.status == "ended")

    def resume_operator(self, chain: Chain) -> None:
        """Give the operator that was just added its state, once the node's shape is known."""
        shape = shape_of(self._operation)
        if self.last.shape:
            refuse_changes({"": self.last}, {"": self.last._replace(shape=shape)})
        self.last = self.last._replace(shape=shape)
        if self._operator_state is not None:
            state, self._operator_state = self._operator_state, None
            chain.restore(state)

    # Saving.

    async def at_barrier(self, operator_state: object, is_between: bool) -> Entry:
        """Give its entry, when all before the barrier has passed it."""
        if self.last.status != "running" or self.commits_on_success:
            return self.last
        if self._bookmark and not self._bookmark.opener.has_opened:
            return await self._before_opening()
        if self._bookmark:
            operator_state = self._bookmark.save(self.member.state.items_out, is_between)
        elif not self._operation.has_own_state:
            operator_state = None
        entry = await self._entry("running", operator_state)
        if self._stage.is_spared and entry.node is not None:
            # It goes on after a failure, when this barrier would never be completed.
            self.to_commit, entry = entry.node, entry._replace(node=None)
            await self.commit(self._stage)
        return entry

    async def _before_opening(self) -> Entry:
        """An unbounded source may have chosen where to start, and could not choose so again."""
        source = self._operation
        if self.last.node is not None or not isinstance(source, Source) or source.bounded:
            return self.last
        state = await self._call("snapshot()", partial(_unless_unset, source.node.snapshot))
        if state is None or state[0] is None:
            return self.last
        return self.last._replace(node=self._frozen(state[0]))

    async def at_end(self) -> Entry | None:
        """Give its last entry, or `None` if it was stopped."""
        stage = self._stage
        if self.last.status != "running" or not stage.is_intact(self.member):
            return None
        returned_early = stage.stopped == stage.members.index(self.member)
        is_recorded = has_state(self._operation) or (self._operation.pulls and returned_early)
        bookmark = self._bookmark and self._bookmark.save(self.member.state.items_out, True)
        return await self._entry("ended" if is_recorded else "running", bookmark)

    def settle(self, entry: Entry | None) -> None:
        """Take the entry of a barrier that is complete. Without one, the node was stopped."""
        last = self.last
        if last.status != "running":
            return
        if entry is None:
            is_failed_sink = self._operation.pulls and self._stage.has_failed
            is_recorded = has_state(self._operation) or is_failed_sink
            status: Status = "stopped" if is_recorded else "running"
            entry = last._replace(status=status, counts=self.member.counts())
        self.last = entry

    async def _entry(self, status: Status, operator_state: object) -> Entry:
        node = None
        if self._operation.defines("snapshot"):
            node = await self._call("snapshot()", self._operation.node.snapshot)
        elif self.commits:
            node = (None,)
        if node and self._checkpoints:
            self._refuse_if_never_read(node[0])
        return self.last._replace(
            status=status,
            counts=self.member.counts(),
            node=node and self._frozen(node[0]),
            operator=None if operator_state is None else self._frozen(operator_state),
        )

    def _refuse_if_never_read(self, state: object) -> None:
        is_read = self.commits or self._operation.defines("restore")
        if not is_read and (self.is_source or state is not None):
            raise CheckpointError("it defines snapshot() but no restore(), so it could not resume")

    def _frozen(self, state: object) -> Any:
        if self._checkpoints is None:
            return (_detached(state),) if self.commits else None
        try:
            return pickling.dumps(state)
        except Exception as error:
            raise CheckpointError(
                f"the state of {self.member.vertex.name!r} cannot be pickled: {error}. That "
                "includes its keys, its accumulators and the items that it holds"
            ) from error

    def thawed(self, frozen: Any) -> Any:
        """Give the state that an `Entry.node` holds."""
        return self._unpickled(frozen) if self._checkpoints else frozen[0]

    def _unpickled(self, pickled: bytes) -> Any:
        try:
            return pickling.loads(pickled, self._checkpoints)
        except Exception as error:
            raise CheckpointError(
                f"the saved state of {self.member.vertex.name!r} cannot be unpickled: {error}. "
                "The classes in it must keep their names and modules"
            ) from error

    # Committing.

    async def commit(self, stage: "Stage") -> None:
        """Call `commit` with the state that is waiting for it, on its own stage or a feeder."""
        commit = partial(self._operation.node.commit, self.thawed(self.to_commit))
        self.is_committing = True
        await self._call("commit()", commit, stage)
        self.is_committing, self.to_commit = False, None

    async def _call(
        self, doing: str, hook: Callable[[], Any], stage: "Stage | None" = None
    ) -> tuple[Any] | None:
        stage = stage or self._stage
        assert stage.participant is not None
        return await stage.attempt(self.member.vertex.name, doing, hook, stage.participant.failed)


def _unless_unset(snapshot: Callable[[], Any]) -> Any:
    """A snapshot may read attributes that only `open_stream` sets. It then has no state yet."""

    async def awaited(state: Awaitable[Any]) -> Any:
        with suppress(AttributeError):
            return await state

    with suppress(AttributeError):
        state = snapshot()
        return awaited(state) if inspect.iscoroutine(state) else state


def _detached(state: Any) -> Any:
    """Copy the containers, which the node may go on to change. What they hold may be handles."""
    if isinstance(state, dict):
        copied = copy.copy(state)
        for key, value in state.items():
            copied[key] = _detached(value)
        return copied
    if type(state) in (list, tuple, deque):
        return type(state)(map(_detached, state))
    return copy.copy(state) if isinstance(state, set | bytearray) else state
