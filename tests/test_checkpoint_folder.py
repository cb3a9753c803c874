"""What the folder of checkpoints holds, and what makes a run refuse it."""

import errno
import os
import stat
from datetime import timedelta
from pathlib import Path

import pytest
from npipeline import (
    CheckpointError,
    Checkpoints,
    CompositeNode,
    Count,
    DeadLetter,
    Fold,
    ListSink,
    Max,
    Node,
    PipelineBuilder,
    PipelineRunner,
    Session,
    Sum,
    Tumbling,
)
from npipeline.connectors.csv import CsvSink
from npipeline.runtime.barriers import format as checkpoint_format
from recoverable import Broker, Consumer, Draining, Ledger, chain, contents
from support import Boom, Each, Sink, fail_on, notes, unchanged, wait_until


class Reader(Consumer):
    """Takes checkpoints as a consumer does, but has nothing to commit."""

    commit = Node.commit

    def snapshot(self):
        self.broker.acknowledged = self.position
        return self.position


def files(checkpoints):
    return sorted(Path(checkpoints.folder).glob("checkpoint-*"))


def interrupt(checkpoints, step=unchanged, source=Consumer):
    """Leaves a checkpoint after the fourth of nine items."""

    def fail_after_it(item):
        if item == 4:
            wait_until(lambda: files(checkpoints)[-1].name.endswith("3"))
            raise Boom
        return item

    with pytest.raises(Boom):
        resume(checkpoints, lambda o: step(o.map(fail_after_it)), source(range(9), syncs=[2, 4]))


def resume(checkpoints, step=unchanged, source=None):
    sink = ListSink()
    PipelineRunner(checkpoints=checkpoints).run(chain(source or Consumer(range(9)), step, sink))
    return sink.items


def assert_refused(checkpoints, message, step=unchanged):
    before, source = contents(checkpoints.folder), Consumer(range(9))
    with pytest.raises(CheckpointError, match=message):
        resume(checkpoints, step, source)
    assert (contents(checkpoints.folder), source.setups) == (before, 0)


def test_old_checkpoints_are_removed_and_all_is_private(checkpoints):
    old_mask = os.umask(0)
    try:
        resume(checkpoints, source=Consumer(range(9), syncs=range(9)))
    finally:
        os.umask(old_mask)
    folder = Path(checkpoints.folder)
    assert len(files(checkpoints)) == 2
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(each.stat().st_mode) for each in folder.iterdir()} == {0o600}


def test_a_finished_run_is_refused_unless_it_is_to_be_rerun(checkpoints):
    assert resume(checkpoints) == list(range(9))
    assert_refused(checkpoints, "has finished. To start afresh, give Checkpoints rerun=True")
    again = Checkpoints(checkpoints.folder, rerun=True)
    assert resume(again, lambda o: o.take(2)) == [0, 1]


def test_rerun_still_resumes_an_unfinished_run(checkpoints):
    interrupt(checkpoints)
    source = Consumer(range(9))
    assert resume(Checkpoints(checkpoints.folder, rerun=True), source=source) == list(range(9))
    assert source.delivered[0] == 4


@pytest.mark.parametrize("kept", [0, 10, 64, 65, 100, -1])
def test_a_torn_last_write_falls_back_to_the_checkpoint_before(kept, checkpoints):
    interrupt(checkpoints, source=Reader)
    newest = files(checkpoints)[-1]
    newest.write_bytes(newest.read_bytes()[:kept])
    assert resume(checkpoints, source=(source := Reader(range(9)))) == list(range(9))
    assert source.delivered[0] == 2


def test_a_write_that_never_got_its_name_is_ignored(checkpoints):
    interrupt(checkpoints)
    Path(checkpoints.folder, "checkpoint.part").write_bytes(b"npipeline che")
    assert resume(checkpoints) == list(range(9))
    assert not Path(checkpoints.folder, "checkpoint.part").exists()


def test_there_is_no_falling_back_past_a_commit(checkpoints):
    interrupt(checkpoints)
    (only,) = files(checkpoints)
    only.write_bytes(only.read_bytes()[:-1])
    assert_refused(checkpoints, "is damaged: it is cut short")


def test_a_change_to_any_byte_is_refused(checkpoints):
    interrupt(checkpoints, source=Reader)
    newest = files(checkpoints)[-1]
    good = newest.read_bytes()
    for index in range(len(good)):
        newest.write_bytes(good[:index] + bytes([good[index] ^ 1]) + good[index + 1 :])
        assert_refused(checkpoints, "is damaged|has format")
    newest.write_bytes(good + b"\0")
    assert_refused(checkpoints, "is damaged")


def test_a_newer_format_is_refused(checkpoints, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint_format, "VERSION", checkpoint_format.VERSION + 1)
        interrupt(checkpoints)
    assert_refused(checkpoints, "Upgrade npipeline")


def test_a_second_run_on_the_folder_is_refused(checkpoints):
    broker = Broker(range(3))
    first = chain(Consumer(broker, syncs=[3], idles=True), unchanged, ListSink())
    with PipelineRunner(checkpoints=checkpoints).start(first):
        wait_until(lambda: broker.acknowledged == 3)
        assert_refused(checkpoints, "another run is using")
    assert resume(checkpoints) == list(range(9))


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_a_folder_that_others_can_write_to_is_refused(mode, checkpoints):
    os.mkdir(checkpoints.folder)
    os.chmod(checkpoints.folder, mode)
    assert_refused(checkpoints, "others can write to")
    assert os.listdir(checkpoints.folder) == []


def test_so_is_such_a_file_or_a_folder_of_another_user(checkpoints, monkeypatch):
    interrupt(checkpoints)
    files(checkpoints)[-1].chmod(0o666)
    assert_refused(checkpoints, "others can write to .*checkpoint-")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert_refused(checkpoints, "belongs to another user")


def test_a_file_is_no_folder(checkpoints):
    Path(checkpoints.folder).write_text("mine")
    assert_refused(checkpoints, "is a file")


def test_a_full_disk_fails_the_run_and_leaves_the_last_checkpoint(checkpoints, monkeypatch):
    broker, rows, fsync = Broker(range(9)), [], os.fsync

    def fill_up(descriptor):
        if broker.acknowledged == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    def job():
        return chain(Consumer(broker, syncs=[2, 4]), unchanged, Ledger(rows))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        with pytest.raises(OSError, match=r"No space left.*checkpoint-") as caught:
            PipelineRunner(checkpoints=checkpoints).run(job())
    assert notes(caught.value) == "while a checkpoint was written"
    assert (rows, len(os.listdir(checkpoints.folder))) == ([0, 1], 2)
    PipelineRunner(checkpoints=checkpoints).run(job())
    assert rows == list(range(9))


def windows(reducer=None, key=None, window=None, lateness=0, **options):
    def step(outlet):
        pairs = outlet.map(lambda n: (n % 2, n))
        reduce, span = reducer or Sum(1), window or Tumbling(100)
        return pairs.aggregate(reduce, key, span, 1, lateness, **options)

    return step


CHANGES = {
    "gone": (unchanged, "'aggregate' is gone"),
    "new": (lambda o: windows()(o.distinct()), "'distinct' is new"),
    "named": (windows(name="total"), "'total' is new"),
    "reducer": (windows(Max(1)), r"was \(.*Sum\), and is now \(.*Max\)"),
    "field": (windows(Sum(0)), "field=1.*field=0"),
    "more reducers": (windows({"sum": Sum(1), "count": Count()}), "Sum, Count"),
    "key": (windows(key=0), "key=0"),
    "size": (windows(window=Tumbling(50)), "size=100.0.*size=50.0"),
    "kind of window": (windows(window=Session(100)), "gap=100.0"),
    "wiring": (lambda o: windows()(o).discard() or o, "'sink' is fed by other nodes"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_the_stateful_nodes_is_refused(name, checkpoints):
    interrupt(checkpoints, windows())
    assert_refused(checkpoints, CHANGES[name][1], CHANGES[name][0])


def test_functions_stateless_steps_and_lateness_may_change(checkpoints):
    def add(total, item):
        return (total or 0) + item, (total or 0) + item

    def before(outlet):
        return windows()(
            outlet.map_with_state(lambda total, n: add(total, n), None).tap(ListSink())
        )

    def after(outlet):
        watcher = Sink()
        watcher.stateless, watcher.is_whole_output = True, False
        stateless = outlet.map(add_nothing, concurrency=2).via(Each(unchanged)).tap(watcher)
        totals = stateless.map_with_state(add, None).tap(tapped).buffer()
        totals.for_each(unchanged)
        return windows(window=Tumbling(timedelta(seconds=100)), lateness=5)(totals)

    def add_nothing(item):
        return item

    tapped = ListSink()
    interrupt(checkpoints, before)
    assert [each.value for each in resume(checkpoints, after)] == [120]
    assert tapped.items == [0, 1, 3, 6, 10, 15, 21, 28, 36]


class Scaled(CompositeNode):
    def __init__(self, factor):
        self.factor = factor

    def define(self, upstream):
        return upstream.aggregate(Sum(lambda n: n * self.factor))


def ones(number):
    return number


def tens(number):
    return 10 * number


def routed(numbers):
    routes = numbers.flat_map(lambda n: [n, -10 * n]).route(ones=lambda n: n >= 0)
    return {1: routes["ones"], 10: routes.otherwise.map(abs)}


TWINS = {
    "named": lambda o: lambda k: o.aggregate(Sum(lambda n: n * k), name=f"times {k}"),
    "in named composites": lambda o: lambda k: o.via(Scaled(k), name=f"times {k}"),
    "by their functions": lambda o: lambda k: o.aggregate(Sum(ones if k == 1 else tens)),
    "by their routes": lambda o: lambda k, ways=routed(o): ways[k].aggregate(Sum(abs)),  # noqa: B008
}


@pytest.mark.parametrize("name", TWINS)
def test_nodes_of_one_kind_and_their_files_may_change_places(name, checkpoints, tmp_path):
    def job(factors, bad):
        builder = PipelineBuilder()
        total = TWINS[name](builder.add_source(Consumer(range(5), syncs=[3])).map(fail_on(bad)))
        for factor in factors:
            total(factor).to(CsvSink(tmp_path / f"{factor}.csv"))
        PipelineRunner(checkpoints=checkpoints).run(builder)

    with pytest.raises(Boom):
        job([1, 10], bad=4)
    job([10, 1], bad=None)
    totals = [(tmp_path / f"{factor}.csv").read_text().split()[1] for factor in (1, 10)]
    assert totals == ["10", "100"]


def test_reducers_that_change_places_are_refused(checkpoints):
    interrupt(checkpoints, lambda o: o.aggregate({"a": Sum(ones), "b": Sum(tens)}))
    swapped = lambda o: o.aggregate({"b": Sum(tens), "a": Sum(ones)})  # noqa: E731
    assert_refused(checkpoints, "as a/b.*as b/a", swapped)


def test_anything_may_change_while_no_checkpoint_holds_an_item(checkpoints):
    with pytest.raises(KeyError):
        resume(checkpoints, lambda o: o.aggregate(Count(), "idd"), [{"id": 1}])
    fixed = resume(checkpoints, lambda o: o.distinct("id").aggregate(Count(), "id"), [{"id": 1}])
    assert [(each.key, each.value) for each in fixed] == [(1, 1)]


def test_a_sink_for_dead_letters_may_be_added_to_get_past_a_record(checkpoints, tmp_path):
    def job(is_fixed, bad=None):
        builder = PipelineBuilder()
        if is_fixed:
            rejects = builder.dead_letters.map(lambda failure: {"item": failure.item})
            rejects.to(CsvSink(tmp_path / "rejects.csv", append=True))
        checked = builder.add_source(Consumer(range(6), syncs=[2])).map(fail_on(bad))
        rows = checked.map(fail_on(3), on_error=DeadLetter() if is_fixed else None)
        rows.map(lambda n: {"n": n}).to(CsvSink(tmp_path / "out.csv"))
        PipelineRunner(checkpoints=checkpoints).run(builder)

    for is_fixed in (False, True):
        with pytest.raises(Boom):
            job(is_fixed, bad=5)
    job(is_fixed=True)
    assert (tmp_path / "rejects.csv").read_text() == "item\n3\n"
    assert (tmp_path / "out.csv").read_text() == "n\n0\n1\n2\n4\n5\n"


def test_records_are_known_as_they_were_before_a_step_changed_them(checkpoints):
    def job(numbers, *stops):
        step = lambda o: o.map(lambda row: row.pop("n")).via(Draining(*stops))  # noqa: E731
        return resume(checkpoints, step, [{"n": number} for number in numbers])

    job([1, 2, 3, 4], 2)
    with pytest.raises(CheckpointError, match="its item 1 is another"):
        job([4, 3, 2, 1])
    assert job([1, 2, 30, 40]) == [1, 2, 30, 40]


@pytest.mark.parametrize(
    ("changed", "message"),
    [(list("abcde"), "was 4 items"), (list("xyzd"), "item 1 is another"), (range(4), "range")],
)
def test_a_changed_sequence_is_refused(changed, message, checkpoints):
    job = chain(list("abcd"), lambda o: o.via(Draining("b")), ListSink())
    PipelineRunner(checkpoints=checkpoints).run(job)
    with pytest.raises(CheckpointError, match=f"this source has changed.*{message}"):
        resume(checkpoints, source=changed)


class Total:
    pass


def test_a_class_that_is_gone_is_named(checkpoints, monkeypatch):
    step = lambda o: o.aggregate(Fold(Total, lambda total, _: total), name="x")  # noqa: E731
    interrupt(checkpoints, step)
    with monkeypatch.context() as patch:
        patch.delitem(globals(), "Total")
        message = "state of 'x' cannot be unpickled.*Total"
        assert_refused(checkpoints, message, lambda o: o.aggregate(Fold(int, max), name="x"))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Checkpoints(""), TypeError, "path of a folder"),
        (lambda: Checkpoints("s3://user:secret@host/x"), ValueError, "must be local, not a URL$"),
        (lambda: Checkpoints("state", every=0), ValueError, "every must be more than 0"),
        (lambda: Checkpoints("state", rerun="no"), TypeError, "True or False"),
        (lambda: PipelineRunner(checkpoints="state"), TypeError, r"Checkpoints\(folder\)"),
    ],
)
def test_wrong_options_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()
