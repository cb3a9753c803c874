"""Excel workbooks."""

from npipeline.connectors.drivers import needs_extra

with needs_extra("excel"):
    from npipeline.connectors.excel.sink import ExcelSink
    from npipeline.connectors.excel.source import ExcelSource

__all__ = ["ExcelSink", "ExcelSource"]
