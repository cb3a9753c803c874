"""A node's context, as it goes to a worker process."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from npipeline.model.context import UNTIED, PipelineContext
from npipeline.model.errors import WorkerError
from npipeline.runtime.calls.processes.wire import Codec, unpicklable


def portable_context(context: PipelineContext, codec: Codec) -> PipelineContext:
    """Give a copy without its ties to the run, which the worker replaces."""
    sent, unsent = {}, {}
    for name, value in context.parameters.items():
        if problem := codec.problem_with(value):
            unsent[name] = str(unpicklable(f"the parameter {name!r}", problem))
        else:
            sent[name] = value
    portable = copy.copy(context)
    parameters = _SomeParameters(sent, unsent) if unsent else sent
    vars(portable).update(UNTIED, parameters=parameters, cancellation=None)
    return portable


class _SomeParameters(Mapping[str, Any]):
    """A parameter that cannot be pickled may be meant for other nodes. Reading it is the error."""

    def __init__(self, sent: dict[str, Any], unsent: dict[str, str]) -> None:
        self._sent = sent
        self._unsent = unsent

    def __getitem__(self, name: str) -> Any:
        if name in self._unsent:
            raise WorkerError(self._unsent[name])
        return self._sent[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._sent, *self._unsent])

    def __len__(self) -> int:
        return len(self._sent) + len(self._unsent)
