"""Combining several streams by a rule of your own."""

from abc import abstractmethod
from collections.abc import AsyncIterable, Iterable, Sequence
from typing import Generic, TypeVar

from npipeline.model.context import PipelineContext
from npipeline.model.kinds import NodeKind
from npipeline.model.stream import DataStream
from npipeline.nodes.base import Node

T = TypeVar("T")


class MergeNode(Node, Generic[T]):
    """Decides in which order several streams are read."""

    kind = NodeKind.MERGE

    @abstractmethod
    def merge(
        self, streams: Sequence[DataStream[T]], context: PipelineContext, /
    ) -> Iterable[T] | AsyncIterable[T]:
        """Yield the merged items, as a generator or async generator.

        There is a stream for each connection, in the order that they were made.
        """
