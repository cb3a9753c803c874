"""A checkpoint of format 1, which every later version must resume. Never write it again.

`format_1/` is what `job` left when it was drained after item 17, with rows appended since.
"""

import shutil
from pathlib import Path

from npipeline import (
    Checkpoints,
    Count,
    DeadLetter,
    Fold,
    ListSink,
    Max,
    Mean,
    PipelineBuilder,
    PipelineRunner,
    Session,
    Skip,
    Sliding,
    Sum,
    Tumbling,
)
from npipeline.connectors.csv import CsvSink, CsvSource
from npipeline.testing import ManualClock
from recoverable import Draining, RunningTotal

FIXTURE = Path(__file__).with_name("format_1")
TIMED = {"time": "n", "lateness": 2}
NUMBERS = Fold(tuple, lambda numbers, row: (*numbers, row["n"]))

STEPS = {
    "take": lambda o: o.take(25),
    "taken": lambda o: o.take(2),
    "batch": lambda o: o.batch(4),
    "keyed batch": lambda o: o.batch(4, key="key"),
    "distinct": lambda o: o.distinct("key", ttl=60),
    "state": lambda o: o.map_with_state(lambda last, row: (row["n"], last), "key"),
    "total": lambda o: o.aggregate({"mean": Mean("n"), "most": Max("n"), "all": NUMBERS}),
    "tumbling": lambda o: o.aggregate(Count(), "key", Tumbling(5), **TIMED).batch(50),
    "sliding": lambda o: o.aggregate(Sum("n"), "key", Sliding(6, 4), **TIMED),
    "sessions": lambda o: o.aggregate(NUMBERS, "key", Session(2), **TIMED),
    "join": lambda o: o.join(o.builder.add_source([{"key": "a"}, {"key": "z"}]), "key", how="full"),
    "windowed join": lambda o: o.join(o, "key", window=Tumbling(10), **TIMED),
    "interval join": lambda o: o.join(o, "key", within=3, **TIMED),
    "node": lambda o: o.map(lambda row: row["n"]).via(RunningTotal),
}


def job(*stops):
    builder, sinks = PipelineBuilder(), {}
    rows = builder.add_source(CsvSource("in-*.csv"), "rows", on_error=Skip(limit=5))
    parsed = rows.map(lambda row: row | {"n": int(row["n"])}, on_error=DeadLetter())
    parsed = parsed.via(Draining(*stops))
    parsed.to(CsvSink("whole.csv"))
    parsed.to(CsvSink("appended.csv", append=True))
    for name, step in STEPS.items():
        step(parsed).to(sinks.setdefault(name, ListSink()), name)
    builder.dead_letters.to(sinks.setdefault("letters", ListSink()))
    runner = PipelineRunner(checkpoints=Checkpoints("state", every=3600), clock=ManualClock())
    return runner.run(builder), sinks


def outcome(result, sinks):
    files = [Path(name).read_text() for name in ("whole.csv", "appended.csv")]
    return result.nodes, files, {name: sorted(map(repr, s.items)) for name, s in sinks.items()}


def test_it_resumes_to_a_clean_runs_result(tmp_path, monkeypatch):
    only_inputs = shutil.ignore_patterns("state", ".*", "appended.csv")
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "clean", ignore=only_inputs))
    expected = outcome(*job())

    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "resumed"))
    for path in (Path("state"), *Path("state").iterdir()):
        path.chmod(0o700)
    result, sinks = job()
    assert result.resumed
    assert outcome(result, sinks) == expected
