"""One node's state: taking it, giving it back, and committing it."""

import copy
import pickle
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from npipeline._core import Chain
from npipeline.graph.operations.sources import Source
from npipeline.model.checkpoints import Checkpoints
from npipeline.model.errors import CheckpointError
from npipeline.model.kinds import NodeKind
from npipeline.model.waiting import Latch
from npipeline.runtime.barriers import bookmark
from npipeline.runtime.barriers.format import Entry, Status
from npipeline.runtime.barriers.identity import has_state, refuse_changes, shape_of
from npipeline.runtime.member import Member
from npipeline.runtime.streams import SourceOpener

if TYPE_CHECKING:
    from npipeline.runtime.stage import Stage

# Fixed, so that any supported Python reads what another wrote.
_PICKLE_PROTOCOL = 5


class Keeper:
    """Runs on its stage's thread or task, but for `settle`, which the coordinator calls.

    Attributes:
        last: The node's entry in the last barrier that was completed, perhaps by an earlier run.
        to_commit: A state that is durable, until its `commit` has returned.
    """

    def __init__(
        self,
        stage: "Stage",
        member: Member,
        entry: Entry,
        checkpoints: Checkpoints | None,
        run_failed: Latch,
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
        self._cancel = Latch() if stage.is_spared else run_failed
        self._opener: SourceOpener | None = None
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
        if entry.operator is not None and not self.is_over:
            self._operator_state = self._unpickled(entry.operator)
        if entry.node is not None:
            restore = partial(self._operation.node.restore, self._unpickled(entry.node))
            member.context.restored = bool(await self._call("restore()", restore))

    def resume_source(self, opener: SourceOpener) -> None:
        """Have the source pass over what it has read."""
        self._opener = opener
        if self._operator_state is not None:
            state, self._operator_state = self._operator_state, None
            bookmark.resume(opener, state)

    def resume_operator(self, chain: Chain) -> None:
        """Give the operator that was just added its state, once the node's shape is known."""
        shape = shape_of(self._operation)
        if self._checkpoints and self.last.shape:
            now = self.last._replace(shape=shape)
            refuse_changes({"": now}, {"": self.last}, self._checkpoints.folder)
        self.last = self.last._replace(shape=shape)
        if self._operator_state is not None:
            state, self._operator_state = self._operator_state, None
            chain.restore(state)

    # Saving.

    async def at_barrier(self, operator_state: object, is_between: bool) -> Entry:
        """Give its entry, when all before the barrier has passed it."""
        if self.last.status != "running" or (self._opener and not self._opener.has_opened):
            return self.last
        if self._opener:
            produced = self.member.state.items_out
            operator_state = bookmark.bookmark_of(self._opener, produced, is_between)
        is_saved = self._checkpoints and (self._operation.has_own_state or self.is_source)
        return await self._entry("running", operator_state if is_saved else None)

    async def at_end(self) -> Entry | None:
        """Give its last entry, or `None` if it was stopped."""
        stage = self._stage
        if self.last.status != "running" or not stage.is_intact(self.member):
            return None
        returned_early = stage.stopped == stage.members.index(self.member)
        is_recorded = has_state(self._operation) or (self._operation.pulls and returned_early)
        return await self._entry("ended" if is_recorded else "running", None)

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
        operation = self._operation
        is_read = self.commits or operation.defines("restore") or operation.kind is NodeKind.SINK
        if not is_read and (self.is_source or state is not None):
            raise CheckpointError("it defines snapshot() but no restore(), so it could not resume")

    def _frozen(self, state: object) -> Any:
        if self._checkpoints is None:
            return (_detached(state),) if self.commits else None
        try:
            return pickle.dumps(state, _PICKLE_PROTOCOL)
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
            return pickle.loads(pickled)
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
        await stage.attempt(self.member.vertex.name, "commit()", commit, self._cancel)
        self.is_committing, self.to_commit = False, None

    async def _call(self, doing: str, hook: Callable[[], Any]) -> tuple[Any] | None:
        return await self._stage.attempt(self.member.vertex.name, doing, hook, self._cancel)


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
