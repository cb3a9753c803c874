"""A piece of graph that is used as one node."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from npipeline.model.kinds import NodeKind
from npipeline.nodes.base import In_contra, Out_co, StepNode

if TYPE_CHECKING:
    from npipeline.graph.handles import Outlet


class CompositeNode(StepNode[In_contra, Out_co]):
    """Several nodes under one name. `build()` inlines them, named `outer/inner`."""

    kind = NodeKind.COMPOSITE

    @abstractmethod
    def define(self, upstream: "Outlet[In_contra]", /) -> "Outlet[Out_co]":
        """Chain the inner nodes onto `upstream`, and return the last outlet."""
