"""Every aggregate, join and window gives DuckDB's answer, however its input is interleaved."""

from operator import add
from typing import NamedTuple

import nexmark
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from npipeline import (
    Count,
    Fold,
    Max,
    Mean,
    Min,
    PipelineBuilder,
    Session,
    Sliding,
    SourceNode,
    Sum,
    Tumbling,
)
from sql import answer, bag, create, load
from support import output

LATENESS = 4
WINDOWS = {
    "tumbling": st.builds(Tumbling, st.integers(1, 9), offset=st.integers(-12, 12)),
    "sliding": st.builds(
        lambda step, more, offset: Sliding(step + more, step, offset=offset),
        st.integers(1, 6),
        st.integers(0, 9),
        st.integers(-12, 12),
    ),
    "session": st.builds(Session, st.integers(1, 7)),
}
seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)


class Row(NamedTuple):
    id: int
    a: int | None
    b: int | None
    value: int | None
    t: int


class Partitions(SourceNode):
    def __init__(self, parts, bounded):
        self.parts, self.bounded = parts, bounded

    def partitions(self):
        return range(len(self.parts))

    def open_stream(self, context):
        return self.parts[context.partition]


def add_table(draw, builder, name):
    """Gives rows that come from several origins, each out of order within the lateness."""
    keys = st.sampled_from([0, 0, 1, 1, 2, None])
    fields = st.tuples(keys, keys, st.none() | st.integers(-(2**62), 2**62), st.integers(-15, 25))
    count = draw(st.sampled_from([0, 1, 8, 30, 30]))
    rows = [Row(id_, *draw(fields)) for id_ in range(count)]
    create(name, Row._fields, rows)
    parts = [[] for _ in range(draw(st.integers(1, 3)))]
    delays = [draw(st.integers(0, LATENESS)) for _ in rows]
    for row in sorted(rows, key=lambda row: row.t + delays[row.id]):
        draw(st.sampled_from(parts)).append(row)
    shape = draw(st.sampled_from(["in turn", "together", "merged", "concatenated"]))
    if shape in ("in turn", "together"):
        return builder.add_source(Partitions(parts, bounded=shape == "in turn"))
    first, *others = (builder.add_source(part).buffer(draw(st.integers(1, 3))) for part in parts)
    return first.merge(*others) if shape == "merged" else first.concat(*others)


def in_windows(table, window, keys):
    """Gives SQL for a table with each row once for each of its windows, from `s` until `e`."""
    if window is None:
        return f"(select *, 0 as s, 0 as e from {table})"
    if isinstance(window, Session):
        group = f"partition by {keys}"
        return f"""(
            select *, min(t) over w as s, max(t) over w + {window.gap} as e from (
                select *, count_if(is_first) over ({group} order by t) as number from (
                    select *, coalesce(t - lag(t) over ({group} order by t) >= {window.gap}, true)
                    as is_first from {table}
                )
            ) window w as ({group}, number))"""
    return f"""(
        select *, s + {window.size} as e from {table}
        join (select range * {window.step} + {window.offset} as s from range(-60, 60))
        on s <= t and t < s + {window.size})"""


def time_options(draw, window):
    if window is None:
        return {}
    return {"window": window, "time": "t", "lateness": draw(st.sampled_from([LATENESS, 9, None]))}


@pytest.mark.parametrize("kind", [None, *WINDOWS])
@pytest.mark.parametrize("key", [None, "a", ("a", "b")])
@seeded
@given(st.data())
def test_aggregates(kind, key, data):
    window = kind and data.draw(WINDOWS[kind])
    merge = data.draw(st.sampled_from([add, None]))
    reducers = {
        "fold": Fold(int, lambda total, row: total + row.id, merge),
        "rows": Count(),
        **{each.__name__: each("value") for each in (Count, Sum, Min, Max)},
        "mean": Mean("b"),
    }
    rows = add_table(data.draw, PipelineBuilder(), "rows")
    groups = output(rows.aggregate(reducers, key, **time_options(data.draw, window)))

    names = [key] if isinstance(key, str) else list(key or ())
    columns = names + (["s", "e"] if window else [])
    expected = answer(f"""
        select {"".join(f"{each}, " for each in columns)} coalesce(sum(id), 0), count(*),
            count(value), sum(value), min(value), max(value), avg(b)
        from {in_windows("rows", window, ", ".join(names) or "1")} group by all""")
    assert expected == bag(
        (
            *([each.key] if isinstance(key, str) else each.key or ()),
            *((each.start.timestamp(), each.end.timestamp()) if window else ()),
            *each.value.values(),
        )
        for each in groups
    )
    ends = [each.end for each in groups if window]
    assert ends == sorted(ends)


@pytest.mark.parametrize("kind", [None, "within", *WINDOWS])
@pytest.mark.parametrize("how", ["inner", "left", "right", "full"])
@seeded
@given(st.data())
def test_joins(kind, how, data):
    builder, key = PipelineBuilder(), data.draw(st.sampled_from([("a",), ("a", "b")]))
    left = add_table(data.draw, builder, "lefts")
    if data.draw(st.integers(0, 3)):
        right, table = add_table(data.draw, builder, "rights"), "rights"
    else:
        right, table = left, "lefts"
    window = data.draw(WINDOWS[kind]) if kind in WINDOWS else None
    options = time_options(data.draw, window)
    conditions = [f"l.{name} = r.{name}" for name in (*key, "s")]
    if kind == "within":
        options = {"within": data.draw(st.integers(0, 6)), "time": "t", "lateness": LATENESS}
        conditions.append(f"abs(l.t - r.t) <= {options['within']}")
    pairs = output(left.join(right, key if len(key) > 1 else "a", how=how, **options))

    # A session is made of the rows of both sides.
    both = f"(select *, 0 as side from lefts union all select *, 1 from {table})"
    expected = answer(f"""
        with placed as materialized {in_windows(both, window, ", ".join(key))}
        select l.id, r.id from (from placed where side = 0) l
        {how} join (from placed where side = 1) r on {" and ".join(conditions)}""")
    assert bag([row and row.id for row in pair] for pair in pairs) == expected


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    events = nexmark.Events(20_000, a_second=100)
    for name, records in vars(events).items():
        load(name, records, tmp_path_factory.mktemp("nexmark"))
    return events


@pytest.mark.parametrize("number", nexmark.QUERIES)
def test_nexmark(events, number):
    expected = answer(nexmark.SQL[number])
    assert len(expected) >= 5
    assert bag(output(nexmark.QUERIES[number](events))) == expected
