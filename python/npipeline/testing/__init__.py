"""Help for testing pipelines and connectors."""

from npipeline.testing.clock import ManualClock
from npipeline.testing.contract import ConnectorContract, SampleRecord

__all__ = ["ConnectorContract", "ManualClock", "SampleRecord"]
