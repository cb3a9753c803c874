"""A fork has a copy of each run, with none of its threads, and shares its files and workers.

So it must neither wait for that copy nor clean it up.
"""

import os
import sys
from typing import TYPE_CHECKING, NoReturn

from npipeline.model.errors import PipelineError

if TYPE_CHECKING:
    from npipeline.runtime.run import Run

_FOREIGN = "this run belongs to the process that this one forked from"


def disown(run: "Run") -> None:
    """Make a new fork's copy look failed. This takes no lock, since its holder may be gone."""
    import ctypes

    # Freeing it would close generators and flush buffers, even as the interpreter exits.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(run))
    run.forget_tokens()
    run.outcome.failure = PipelineError(_FOREIGN)
    run.supervisor.done.is_set = True
    for stage in run.stages:
        stage.state.halt()
    if run.barriers:
        run.barriers.disown()


def end_fork(error: BaseException | None = None) -> NoReturn:
    """End a node's fork that has come back to the run, before it unwinds the parent's nodes."""
    code, error = 1, PipelineError(_FOREIGN) if error is None else error
    try:
        if not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        elif isinstance(error.code, int | None):
            code = error.code or 0
        else:
            print(error.code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)
