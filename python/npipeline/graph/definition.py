"""A pipeline as a class."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable

from npipeline.graph.builder import PipelineBuilder
from npipeline.model.context import PipelineContext


class PipelineDefinition(ABC):
    """Describes a pipeline anew for each run, so that it can depend on the run's parameters."""

    @abstractmethod
    def define(
        self, builder: PipelineBuilder, context: PipelineContext, /
    ) -> Awaitable[None] | None:
        """Add and connect the nodes. It may be `async def`."""
