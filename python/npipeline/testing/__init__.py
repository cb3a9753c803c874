"""Help for testing pipelines."""

from npipeline.testing.clock import ManualClock

__all__ = ["ManualClock"]
