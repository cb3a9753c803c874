"""JSON Lines, and files of one JSON array."""

from npipeline.connectors.drivers import needs_extra

with needs_extra("json"):
    from npipeline.connectors.json.sinks import JsonLinesSink, JsonSink
    from npipeline.connectors.json.sources import JsonLinesSource, JsonSource

__all__ = ["JsonLinesSink", "JsonLinesSource", "JsonSink", "JsonSource"]
