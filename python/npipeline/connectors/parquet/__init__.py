"""Parquet files, and Hive-style folders of them."""

from npipeline.connectors.drivers import needs_extra

with needs_extra("parquet"):
    from npipeline.connectors.parquet.sink import ParquetSink
    from npipeline.connectors.parquet.source import ParquetSource

__all__ = ["ParquetSink", "ParquetSource"]
