"""Barriers, which serve both checkpoints and acknowledgements.

The `coordinator` has one under way at a time. Each stage has a `participant`, which runs the hooks
of its nodes, and each node a `keeper` of its state. `store` and `format` put the states on disk.
"""
