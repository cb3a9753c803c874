"""Requests that any thread may make of a stage: to stop, and to drain."""

from typing import TYPE_CHECKING

from npipeline.graph.dead_letters import LETTER_PORT

if TYPE_CHECKING:
    from npipeline.runtime.stage import Stage


def wake(stage: "Stage") -> None:
    """Make everything in a stage notice that it is halted."""
    for driver in stage.drivers:
        driver.signal.notify()
    for member in stage.members:
        member.token.fire()
    stage.halted.set()
    stage.interrupt()
    stage.run.supervisor.expect_progress(stage)


def stop(stages: list["Stage"]) -> None:
    """Halt stages that are no longer needed, and whatever feeds only them."""
    while stages:
        stage = stages.pop()
        if not stage.state.halted and not stage.is_cleaning:
            stage.state.halt()
            wake(stage)
            stages += let_go(stage, len(stage.members))


def stop_all(stages: list["Stage"]) -> None:
    """Halt every stage at once, so that none takes another's stopping for the end of its input."""
    running = [stage for stage in stages if not stage.is_cleaning]
    for stage in running:
        stage.state.halt()
    for stage in running:
        wake(stage)
        let_go(stage, len(stage.members))


def let_go(stage: "Stage", count: int) -> list["Stage"]:
    """Stop a stage's first `count` nodes. Gives the stages that now feed nothing."""
    stage.stopped = max(stage.stopped or 0, count)
    stopped = {member.vertex for member in stage.members[:count]}
    for member in stage.members[:count]:
        member.token.fire()
    if stage.source:
        stage.source.refuse_more()
    abandon_inputs(stage)
    if stage.run.has_failed_for(stage):
        return []
    for queue in stage.outputs:
        connection = queue.connection
        if connection.is_side and connection.port != LETTER_PORT and connection.source in stopped:
            queue.edge.end()
    senders = [queue.sender for queue in stage.inputs if not queue.connection.is_side]
    return [
        sender
        for sender in senders
        if all(each.is_abandoned or each.connection.is_side for each in sender.outputs)
    ]


def abandon_inputs(stage: "Stage") -> None:
    """Drop what is queued for a stage, so that nobody waits for it to read."""
    for queue in stage.inputs:
        queue.is_abandoned = True
        queue.edge.discard()


def drain(stage: "Stage") -> None:
    """End a stage's source."""
    if stage.source is None:
        return
    stage.is_draining = True
    stage.members[0].state.drain()
    # Feeders first: one may watch this token, and must know by then why it ends.
    for feeder in stage.feeders:
        drain(feeder)
    stage.members[0].token.fire()
    stage.source.refuse_more()
    stage.interrupt_source()
    stage.run.supervisor.expect_progress(stage)
