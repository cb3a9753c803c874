"""The `"processes"` executor."""
