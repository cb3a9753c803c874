"""Describing a pipeline, checking it, and cutting it into stages."""
