"""Every connector passes the contract, on every kind of storage, and a faulty one does not."""

import pytest
from files import CSV, EXCEL, FORMATS, JSON, JSON_LINES, PARQUET, name_of, write
from npipeline import PipelineContext
from npipeline.connectors.csv import CsvSink
from npipeline.connectors.parquet import ParquetSink, ParquetSource
from npipeline.connectors.text import LinesSink, LinesSource
from npipeline.testing import ConnectorContract, SampleRecord


class Local(ConnectorContract):
    form, suffix = CSV, ""

    def source(self, place):
        return self.form.source(place / (self.form.name + self.suffix), SampleRecord)

    def sink(self, place):
        return self.form.sink(place / (self.form.name + self.suffix))


class TestFormats(Local):
    @pytest.fixture(autouse=True, params=FORMATS, ids=name_of)
    def each_format(self, request):
        self.form = request.param


class TestCompressed(Local):
    @pytest.fixture(
        autouse=True,
        params=[(CSV, ".gz"), (JSON_LINES, ".zst"), (JSON, ".xz"), (CSV, ".bz2"), (EXCEL, ".zip")],
        ids=lambda pair: pair[0].name + pair[1],
    )
    def each_compression(self, request):
        self.form, self.suffix = request.param


class TestLines(ConnectorContract):
    unwritable = "two\nlines"

    def source(self, place):
        return LinesSource(place / "data.txt")

    def sink(self, place):
        return LinesSink(place / "data.txt")

    def records(self, count):
        return [f" Zoë\t{number} " for number in range(count)]

    def test_bad_record_in_the_source(self, tmp_path):
        """Any line is good, so only the file can be bad."""
        (tmp_path / "data.txt").write_bytes(b"a\n\xff\n")
        with pytest.raises(ValueError, match="Set encoding="):
            list(self.source(tmp_path).open_stream(PipelineContext()))


class TestParquetFolder(ConnectorContract):
    def source(self, place):
        return ParquetSource(place / "table", SampleRecord)

    def sink(self, place):
        return ParquetSink(place / "table", partition_by="text")

    def records(self, count):
        # A folder is read in the order of its names.
        return [SampleRecord(n, f"part/{n // 700}", n / 4) for n in range(count)]

    def store_with_a_bad_record(self, place, before, after):
        write([before, SampleRecord(None, before.text, None), after], self.sink(place))


class TestRemote(ConnectorContract):
    @pytest.fixture(autouse=True, params=[CSV, PARQUET], ids=name_of)
    def each_storage(self, request, storage):
        self.form, self.storage = request.param, storage

    def url(self, place):
        return f"{self.storage.folder(place.name).url}/{self.form.name}"

    def source(self, place):
        return self.form.source(self.url(place), SampleRecord, storage_options=self.storage.options)

    def sink(self, place):
        return self.form.sink(self.url(place), storage_options=self.storage.options)

    def traces(self, place):
        return self.storage.folder(place.name).traces()


class Eager(CsvSink):
    def __init__(self, path):
        super().__init__(path)
        path.touch()


class Untidy(CsvSink):
    def dispose(self):
        self.publish()


class Forgetful(CsvSink):
    def restore(self, state):
        pass


class Lossy(CsvSink):
    def consume(self, stream, context):
        next(iter(stream), None)
        super().consume(stream, context)


@pytest.mark.parametrize(
    ("sink", "test", "message"),
    [
        (Eager, "test_lazy_opening", "stored before a run"),
        (Untidy, "test_cancellation", "what the run left"),
        (Untidy, "test_failure", "what the run left"),
        (Forgetful, "test_recovery", "the records that were written"),
        (Lossy, "test_round_trip", r"\(2999, for 3000\), from index 0"),
    ],
)
def test_a_faulty_connector_fails_it(sink, test, message, tmp_path):
    contract = Local()
    contract.form = CSV._replace(sink=sink)
    with pytest.raises(AssertionError, match=message):
        getattr(contract, test)(tmp_path)
