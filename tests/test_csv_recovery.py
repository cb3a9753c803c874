"""`CsvSource` goes on from where it was, and `CsvSink` holds each row once."""

import os
import random
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from npipeline import (
    CheckpointError,
    Checkpoints,
    Count,
    DeadLetter,
    ListSink,
    PipelineBuilder,
    PipelineContext,
    PipelineRunner,
    RecordError,
)
from npipeline.connectors import file_source
from npipeline.connectors.csv import CsvSink, CsvSource
from recoverable import Broker, Consumer, Draining, Fuse, chain, contents
from support import Boom, unchanged, wait_until


@dataclass(frozen=True)
class Note:
    number: int
    text: str


@pytest.fixture(autouse=True)
def in_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def read_in_parts(source, stops, checkpoints):
    """Drains after each of `stops`, and gives what each run read."""
    parts = []
    while True:
        builder = chain(source, lambda o: o.via(Draining(*stops)), sink := ListSink())
        result = PipelineRunner(checkpoints=checkpoints).run(builder)
        parts.append(sink.items[sum(map(len, parts)) :])
        if not result.drained:
            return parts


def drain_after(item, source, checkpoints, sink=None):
    job = chain(source, lambda o: o.via(Draining(item)), sink or ListSink())
    assert PipelineRunner(checkpoints=checkpoints).run(job).drained


def finish(source, checkpoints, sink=None):
    PipelineRunner(checkpoints=checkpoints).run(
        chain(source, unchanged, sink := sink or ListSink())
    )
    return sink


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_quoted_newline_is_one_record_on_either_side_of_a_resume(line_end, encoding, checkpoints):
    notes = [Note(1, "é"), Note(2, f"two{line_end}3,lines"), Note(3, 'a "b"'), Note(4, "last")]
    rows = [
        "Report",
        "number,text",
        "1,é",
        f'2,"two{line_end}3,lines"',
        "",
        '3,"a ""b"""',
        "4,last",
    ]
    Path("in.csv").write_bytes(line_end.join(rows).encode(encoding))
    parts = read_in_parts(CsvSource("in.csv", Note, encoding=encoding), notes[:3], checkpoints)
    assert parts == [[note] for note in notes]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("in.csv", "utf-8-sig"), ("in.zip", "utf-8"), ("in.csv", "utf-32"), ("in.csv", "iso2022_jp")],
)
def test_it_resumes_anywhere_in_a_large_file(name, encoding, checkpoints):
    draw = random.Random(3)
    lengths = [draw.randrange(60) for _ in range(30_000)]
    lengths[9000] = 700_000
    notes = [Note(number, ("日本\nx" * size)[:size]) for number, size in enumerate(lengths)]
    data = "".join(f'{each.number},"{each.text}"\r\n' for each in notes).encode(encoding)
    if name == "in.zip":
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("in.csv", data)
    else:
        Path(name).write_bytes(data)
    stops = sorted({8999, 9000, *draw.sample(range(29_000), 12)})
    source = CsvSource(name, Note, encoding=encoding, header=False)
    parts = read_in_parts(source, [notes[each] for each in stops], checkpoints)
    assert [note for part in parts for note in part] == notes
    assert [part[-1].number for part in parts[:-1]] == stops


def numbers(count, start=0):
    return "number,text\n" + "".join(f"{number},x\n" for number in range(start, start + count))


def test_what_was_read_is_not_read_again_and_lines_keep_their_numbers(checkpoints):
    Path("in.csv").write_text(numbers(400_000) + "bad,x\n")
    drain_after(Note(399_990, "x"), CsvSource("in.csv", Note), checkpoints)
    sizes = []

    class Measured(CsvSource):
        def read(self, file, *arguments):
            read = file.read
            file.read = lambda size: sizes.append(len(data := read(size))) or data
            return super().read(file, *arguments)

    with pytest.raises(RecordError, match="line 400002"):
        finish(Measured("in.csv", Note), checkpoints)
    assert sum(sizes) < os.path.getsize("in.csv") / 4


def test_bad_rows_are_set_aside_once(checkpoints):
    Path("in.csv").write_text("number,text\nbad,1\n1,x\nworse,2\n2,x\nworst,3\n")
    for _ in range(3):
        builder = chain([], unchanged, ListSink())
        source = builder.add_source(CsvSource("in.csv", Note), on_error=DeadLetter())
        source.via(Draining(Note(1, "x"), Note(2, "x"))).discard()
        builder.dead_letters.map(lambda f: {"at": f.position, "cell": f.item[0]}).to(CsvSink("bad"))
        PipelineRunner(checkpoints=checkpoints).run(builder)
    assert Path("bad").read_text() == "at,cell\n1,bad\n3,worse\n5,worst\n"


def three_files(checkpoints):
    for index, name in enumerate("bcd"):
        Path(f"{name}.csv").write_text(numbers(3, 3 * index))
    drain_after(Note(4, "x"), source := CsvSource("*.csv", Note), checkpoints)
    return source


def test_files_that_were_not_begun_may_change_and_a_copy_is_no_change(checkpoints):
    source = three_files(checkpoints)
    Path("d.csv").write_text(numbers(1, 6))
    Path("e.csv").write_text(numbers(1, 7))
    os.utime("c.csv", (1, 1))
    assert [each.number for each in finish(source, checkpoints).items] == list(range(8))


def edited(name):
    def edit():
        status = os.stat(name)
        Path(name).write_text(Path(name).read_text().replace("x\n", "y\n"))
        os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns))

    return edit


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (edited("b.csv"), "b.csv has changed since the checkpoint: its contents differ"),
        (edited("c.csv"), "c.csv has changed"),
        (lambda: Path("c.csv").write_text(numbers(4, 3)), "it had 24 bytes, and now has 28"),
        (lambda: os.remove("b.csv"), "it is gone"),
        (lambda: Path("a.csv").write_text(numbers(1)), "partition 1 was 'b.csv'"),
    ],
)
def test_a_changed_source_file_is_refused(change, message, checkpoints):
    source = three_files(checkpoints)
    change()
    before = contents(".")
    with pytest.raises(CheckpointError, match=message):
        finish(source, checkpoints)
    assert contents(".") == before


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("new.csv", "no longer one of this source's files"),
        ("*.csv", "it had ended, so 'new.csv' would not be"),
    ],
)
def test_a_source_that_had_ended_must_not_change_either(path, message, checkpoints):
    def job(path):
        builder, short = PipelineBuilder(), ListSink()
        builder.add_source(CsvSource(path)).aggregate(Count()).to(short)
        waiting = builder.add_source([1, 2]).map(lambda n: wait_until(lambda: short.items) or n)
        waiting.via(Draining(1)).discard()
        return PipelineRunner(checkpoints=checkpoints).run(builder)

    for name in ("a.csv", "new.csv"):
        Path(name).write_text(numbers(1))
    assert job("a.csv").drained
    with pytest.raises(CheckpointError, match=message):
        job(path)


@pytest.mark.parametrize(("wrong", "right"), [("cp1252", "utf-8"), ("utf-8-sig", "latin-1")])
def test_the_encoding_may_be_corrected(wrong, right, checkpoints):
    Path("in.csv").write_text(numbers(300).replace(",x", ",éé"), "utf-8")
    first = Note(100, "éé".encode().decode(wrong))
    drain_after(first, CsvSource("in.csv", Note, encoding=wrong), checkpoints)
    notes = finish(CsvSource("in.csv", Note, encoding=right), checkpoints).items
    assert [each.number for each in notes] == list(range(300))
    assert notes[101].text == "éé".encode().decode(right)


def test_a_huge_file_is_known_by_its_time(checkpoints, monkeypatch):
    monkeypatch.setattr(file_source, "_LARGEST_SUMMED", 10)
    source = three_files(checkpoints)
    os.utime("c.csv", (1, 1))
    with pytest.raises(CheckpointError, match="its time of last change"):
        finish(source, checkpoints)


def test_the_same_nodes_start_afresh_once_the_folder_is_gone(checkpoints):
    Path("in.csv").write_text(numbers(5))
    source, sink = CsvSource("in.csv", Note), CsvSink("out.csv")
    for number in (1, 3):
        drain_after(Note(number, "x"), source, checkpoints, sink)
    shutil.rmtree(checkpoints.folder)
    finish(source, checkpoints, sink)
    assert Path("out.csv").read_text() == numbers(5)
    assert sorted(os.listdir()) == ["in.csv", "out.csv", "state"]


def test_a_pipe_is_refused(checkpoints):
    os.mkfifo("pipe")
    with pytest.raises(CheckpointError, match="pipe is a pipe or a device"):
        finish(CsvSource("pipe"), checkpoints)
    with pytest.raises(CheckpointError, match="pipe is a pipe or a device"):
        finish([{"a": 1}], Checkpoints("other"), CsvSink("pipe"))


ROWS = [{"number": number, "text": "x"} for number in range(9)]


def fail_at(number, sink, checkpoints):
    fuse = Fuse(ROWS[number])
    job = chain(Consumer(Broker(ROWS), syncs=[3]), lambda o: o.map(fuse), sink)
    with pytest.raises(Boom):
        PipelineRunner(checkpoints=checkpoints).run(job)


@pytest.mark.parametrize("first_failure", [0, 2, 6])
@pytest.mark.parametrize("name", ["out.csv", "out.zip"])
def test_a_whole_file_appears_once_the_job_has_finished(name, first_failure, checkpoints):
    Path(name).write_text("old")
    os.chmod(name, 0o640)
    fail_at(first_failure, CsvSink(name, for_spreadsheet=True), checkpoints)
    assert Path(name).read_text() == "old"
    finish(Consumer(ROWS), checkpoints, CsvSink(name, for_spreadsheet=True))
    data = zipfile.Path(name, "out").read_bytes() if "zip" in name else Path(name).read_bytes()
    assert data == numbers(9).encode("utf-8-sig")
    assert (sorted(os.listdir()), os.stat(name).st_mode & 0o777) == ([name, "state"], 0o640)


@pytest.mark.parametrize("first_failure", [0, 2, 6])
@pytest.mark.parametrize("existing", [None, "", "number,text\n-1,x", "number,text\n-1,x\n"])
def test_an_appended_file_is_cut_back_to_the_checkpoint(existing, first_failure, checkpoints):
    if existing is not None:
        Path("out.csv").write_text(existing)
    fail_at(first_failure, CsvSink("out.csv", append=True), checkpoints)
    with open("out.csv", "a") as file:
        file.write('99,"half a ro')
    finish(Consumer(ROWS), checkpoints, CsvSink("out.csv", append=True))
    assert Path("out.csv").read_text() == (numbers(10, -1) if existing else numbers(9))


@pytest.mark.parametrize("append", [False, True])
def test_a_subclass_with_a_setup_of_its_own_is_exactly_once_too(append, checkpoints):
    class Mine(CsvSink):
        def setup(self, context):
            pass

    fail_at(6, Mine("out.csv", append=append), checkpoints)
    finish(Consumer(ROWS), checkpoints, Mine("out.csv", append=append))
    assert Path("out.csv").read_text() == numbers(9)


def test_the_staged_file_of_a_read_only_target_can_be_written_again(checkpoints):
    Path("out.csv").touch(0o444)
    fail_at(6, CsvSink("out.csv"), checkpoints)
    assert staged().stat().st_mode & 0o777 == 0o600
    finish(Consumer(ROWS), checkpoints, CsvSink("out.csv"))
    assert os.stat("out.csv").st_mode & 0o777 == 0o444


def test_an_old_file_is_not_taken_for_the_published_one(checkpoints):
    class Unpublishable(CsvSink):
        def publish(self):
            raise Boom

    Path("out.csv").write_text(numbers(20))
    with pytest.raises(Boom):
        finish(ROWS, checkpoints, Unpublishable("out.csv"))
    staged().unlink()
    with pytest.raises(CheckpointError, match="does not hold"):
        finish(ROWS, checkpoints, Unpublishable("out.csv"))


def staged():
    (path,) = Path().glob(".out.csv.*")
    return path


@pytest.mark.parametrize(
    ("append", "change", "options", "message"),
    [
        (False, lambda: staged().unlink(), {}, "does not hold the 24 bytes"),
        (False, lambda: staged().write_text("number"), {}, "does not hold"),
        (True, lambda: Path("out.csv").write_text(numbers(50, 1)), {}, "does not hold"),
        (True, lambda: os.remove("out.csv"), {}, "does not hold"),
        (False, lambda: None, {"delimiter": ";"}, "delimiter was ',', and is now ';'"),
        (False, lambda: None, {"record": Note}, "record was None"),
        (False, lambda: None, {"append": True}, "append was False"),
        (True, lambda: None, {"path": "other.csv"}, "file was 'out.csv'"),
        (
            True,
            lambda: os.mkdir("b") or shutil.copy("out.csv", "b"),
            {"path": "b/out.csv"},
            "was appending to",
        ),
    ],
)
def test_output_that_has_changed_is_refused(append, change, options, message, checkpoints):
    fail_at(6, CsvSink("out.csv", append=append), checkpoints)
    change()
    before = contents(".")
    with pytest.raises(CheckpointError, match=message):
        finish(
            Consumer(ROWS), checkpoints, CsvSink(**{"path": "out.csv", "append": append} | options)
        )
    assert contents(".") == before


def test_on_a_bare_context_a_source_yields_only_records():
    Path("in.csv").write_text(numbers(10_000))
    records = list(CsvSource("in.csv", Note).open_stream(PipelineContext()))
    assert records == [Note(number, "x") for number in range(10_000)]
