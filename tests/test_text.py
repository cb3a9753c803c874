"""Lines of text, from files, from standard input, and from a log as it grows."""

import logging.handlers
import os
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import Mock

import pytest
from files import read, write
from hypothesis import given, settings
from hypothesis import strategies as st
from npipeline import CheckpointError, ListSink, PipelineRunner, RecordError
from npipeline.connectors.text import LinesSink, LinesSource
from recoverable import chain
from support import unchanged, wait_until

LOG = Path("app.log")


@pytest.fixture(autouse=True)
def in_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.text("a\r\n\x0c\u2028é😀", max_size=12), st.integers(0, 12))
def test_lines_are_pythons_across_a_blocks_end(tmp_path_factory, text, gap):
    path = tmp_path_factory.getbasetemp() / "random.txt"
    path.write_bytes(("x" * (65536 - gap) + text).encode())
    with path.open(encoding="utf-8") as file:
        expected = [line.removesuffix("\n") for line in file]
    assert read(LinesSource(path)) == expected
    write(expected, LinesSink(path))
    assert path.read_bytes().decode().split("\n") == [*expected, ""]


def test_a_line_has_a_limit():
    LOG.write_text("short\n" + "x" * 1001)
    assert len(read(LinesSource(LOG, max_record_size=1001))) == 2
    with pytest.raises(RecordError, match=r"line 2.*max_record_size="):
        read(LinesSource(LOG, max_record_size=1000))


def test_other_items_are_written_as_text_or_json():
    LOG.write_text("old")
    write([1, "", {"a": "x\ny"}], LinesSink(LOG, append=True))
    assert LOG.read_text() == 'old\n1\n\n{"a": "x\\ny"}\n'


def test_standard_streams_pass_on_each_line_as_it_comes():
    program = """
from npipeline import *
from npipeline.connectors.text import *
builder = PipelineBuilder()
builder.add_source(LinesSource("-")).map(str.upper).take(2).to(LinesSink("-"))
PipelineRunner().run(builder)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        for line in ("é\n", "b\n"):
            process.stdin.write(line.encode())
            assert process.stdout.readline().decode() == line.upper()
        assert process.wait(60) == 0


def add(text, path=LOG):
    with open(path, "a", newline="", encoding="utf-8") as file:
        file.write(text)


@contextmanager
def following(path=LOG, checkpoints=None):
    """Gives a function that waits until just these lines have come."""
    builder = chain(LinesSource(path, follow=True), unchanged, sink := ListSink())
    earlier = []

    def expect(*lines):
        earlier.extend(lines)
        wait_until(lambda: len(sink.items) >= len(earlier))
        assert sink.items == earlier

    with PipelineRunner(checkpoints=checkpoints).start(builder):
        yield expect
    assert sink.items == earlier


def test_following_waits_for_whole_lines():
    add("\ufeffone\r\ntw")
    with following() as expect:
        expect("one")
        add("ø\nthree\n")
        expect("twø", "three")


def test_a_renamed_log_is_finished_before_the_new_one():
    add("one\n")
    with following() as expect:
        expect("one")
        LOG.rename("app.log.1")
        LOG.touch()
        add("late\nunended", "app.log.1")
        expect("late")
        add("new\n")
        expect("unended", "new")


@pytest.mark.parametrize("is_copied", [True, False])
def test_a_truncated_log_is_read_from_its_start_even_if_it_is_longer_again(is_copied):
    add("one\n")
    with following() as expect:
        expect("one")
        if is_copied:
            shutil.copy(LOG, "app.log.1")
            add("only in the copy\n", "app.log.1")
        LOG.write_text("a longer line\n")
        expect(*["only in the copy"] * is_copied, "a longer line")


def test_several_logs_are_followed_together():
    add("a\n", "a.log")
    add("", "b.log")
    with following("*.log") as expect:
        expect("a")
        add("b\n", "b.log")
        expect("b")


def test_a_resume_reads_the_rotations_that_it_missed(checkpoints):
    add("one\n")
    with following(checkpoints=checkpoints) as expect:
        expect("one")
    for number, line in ((2, "two\n"), (1, "three\n")):
        add(line)
        os.utime(LOG, (1000, 1000))
        LOG.rename(f"app.log.{number}")
    add("four\n")
    with following(checkpoints=checkpoints) as expect:
        expect("one", "two", "three", "four")


def test_a_resume_is_refused_if_its_place_is_gone(checkpoints):
    add("one\n")
    with following(checkpoints=checkpoints) as expect:
        expect("one")
    LOG.write_text("another\n")
    builder = chain(LinesSource(LOG, follow=True), unchanged, ListSink())
    with pytest.raises(CheckpointError, match="has changed since the checkpoint"):
        PipelineRunner(checkpoints=checkpoints).run(builder)


@pytest.mark.parametrize("path", ["-", "a.log.gz", "memory://a.log"])
def test_only_a_plain_file_can_be_followed(path):
    with pytest.raises(ValueError, match="only local files"):
        LinesSource(path, follow=True)


def test_a_resume_knows_a_log_that_was_still_empty(checkpoints, monkeypatch):
    add("")
    with monkeypatch.context() as patch, following(checkpoints=checkpoints):
        patch.setattr(
            "npipeline.connectors.following.open_successor", look := Mock(return_value=None)
        )
        wait_until(lambda: look.called)
    add("one\n")
    LOG.rename("app.log.2024-03-05T10")
    add("two\n")
    with following(checkpoints=checkpoints) as expect:
        expect("one", "two")


def test_no_line_is_lost_or_repeated_however_quickly_the_log_rotates():
    add("first\n")
    handler = logging.handlers.RotatingFileHandler(LOG, maxBytes=100, backupCount=200)
    lines = [f"line {number}" for number in range(1000)]
    with closing(handler), following() as expect:
        expect("first")
        for line in lines:
            handler.emit(logging.makeLogRecord({"msg": line}))
        expect(*lines)
