"""Threads that take turns wait on one core, and users' code never sees it."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from npipeline import PipelineBuilder, PipelineRunner
from support import unchanged

pytestmark = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2,
    reason="needs Linux and two cores",
)


def cores(thread=0):
    return frozenset(os.sched_getaffinity(thread))


def cores_seen_in_a_fan_out(is_streamed):
    builder, seen = PipelineBuilder(), set()

    def look(number):
        if number % 100 == 0:
            seen.update((cores(), cores(os.getpid())))

    source = builder.add_source(range(300_000))
    source.for_each(look)
    if is_streamed:
        with PipelineRunner().stream(source.map(unchanged)) as numbers:
            for number in numbers:
                look(number)
    else:
        source.for_each(look)
        PipelineRunner().run(builder)
    return seen | {cores()}


@pytest.mark.parametrize("is_streamed", [False, True])
def test_users_code_may_always_use_every_core(is_streamed):
    allowed = cores()
    assert cores_seen_in_a_fan_out(is_streamed) == {allowed}


@pytest.mark.parametrize("choose", [min, max])
def test_a_users_own_choice_of_core_is_kept(choose):
    allowed = cores()
    os.sched_setaffinity(0, {choose(allowed)})
    try:
        assert cores_seen_in_a_fan_out(is_streamed=False) == {frozenset({choose(allowed)})}
    finally:
        os.sched_setaffinity(0, allowed)


# What systemd's `SystemCallFilter=~@resources` does about `sched_setaffinity`, which is call 203.
FILTERED = """
import ctypes, struct, test_cores
LOAD_CALL, IF_EQUAL, RETURN, KILL, ALLOW = 0x20, 0x15, 0x06, 0x80000000, 0x7FFF0000
NO_NEW_PRIVILEGES, SECCOMP, FILTER = 38, 22, 2
steps = (LOAD_CALL, 0, 0, 0), (IF_EQUAL, 0, 1, 203), (RETURN, 0, 0, KILL), (RETURN, 0, 0, ALLOW)
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
assert prctl(SECCOMP, ctypes.c_ulong(FILTER), struct.pack("HP", 4, ctypes.addressof(code))) == 0
test_cores.cores_seen_in_a_fan_out(is_streamed=False)
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the call has another number")
def test_a_service_whose_filter_forbids_choosing_a_core_is_not_killed():
    service = os.environ | {"INVOCATION_ID": "0" * 32}
    program = [sys.executable, "-c", FILTERED]
    assert subprocess.run(program, env=service, cwd=Path(__file__).parent).returncode == 0
