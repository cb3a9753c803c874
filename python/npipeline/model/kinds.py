"""The kinds of node."""

from enum import StrEnum


class NodeKind(StrEnum):
    """What a node is, as graphs and metrics name it."""

    SOURCE = "source"
    TRANSFORM = "transform"
    STREAM_TRANSFORM = "stream transform"
    TAP = "tap"
    BRANCH = "branch"
    ROUTE = "route"
    MERGE = "merge"
    LOOKUP = "lookup"
    BATCH = "batch"
    SINK = "sink"
    JOIN = "join"
    AGGREGATE = "aggregate"
    COMPOSITE = "composite"
    COMPOSITE_INPUT = "composite input"
    COMPOSITE_OUTPUT = "composite output"
