"""A real process is killed again and again, and ends with exactly a clean run's output.

`make crashes` sets `KILLS` to 1,000.
"""

import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
from crash_job import BOUNDARIES, PAYMENTS
from support import DEADLINE, finish_script, start_script

JOB = Path(__file__).with_name("crash_job.py")
# The order of these depends on how two inputs interleave.
INTERLEAVED = ("paid.csv", "unmatched.csv", "rejected.csv")


def start(folder, *arguments):
    command = [sys.executable, str(JOB), *arguments]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)


def exit_code(folder, *arguments):
    with start(folder, *arguments) as process:
        finish_script(process)
        return process.returncode


def output_in(folder):
    output = {}
    for path in folder.iterdir():
        if path.suffix == ".zip":
            output[path.name] = zipfile.Path(path, path.stem).read_text()
        elif path.suffix == ".db":
            with closing(sqlite3.connect(path)) as database:
                output[path.name] = database.execute("select text from rows").fetchall()
        elif path.is_symlink():
            output[path.name] = os.readlink(path)
        elif path.is_file():
            rows = path.read_text().splitlines()
            output[path.name] = sorted(rows) if path.name in INTERLEAVED else rows
    return output


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("inputs"), random.Random(1)
    for part in range(3):
        rows = ["number,customer,time,amount"]
        for number in range(part * 2000, (part + 1) * 2000):
            customer = draw.choice(['"two\nlines"', *"abcdefghijklmnopqrstuvwxyzé"])
            amount = draw.choice(["x", *range(200)])
            rows.append(f"{number},{customer},{number + draw.randrange(8)},{amount}")
        (folder / f"orders-{part}.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture(scope="module")
def expected(inputs, tmp_path_factory):
    folder = shutil.copytree(inputs, tmp_path_factory.mktemp("clean") / "job")
    assert exit_code(folder, "clean") == 0
    output = output_in(folder)
    assert output["acknowledged"] == str(PAYMENTS)
    assert len(output["taxed.csv"]) > 5000
    assert len(output["rejected.csv"]) > 30
    return output


def test_kills_at_random_moments(inputs, expected, tmp_path):
    draw, kills, jobs = random.Random(5), 0, 0
    while kills < int(os.environ.get("KILLS", 40)):
        folder = shutil.copytree(inputs, tmp_path / "job")
        # Longer each time, so that even a slow machine gets to the end.
        for attempt in range(1, 1000):
            with start(folder) as process:
                assert process.stdout.readline() == "ready\n"
                with suppress(subprocess.TimeoutExpired):
                    process.wait(draw.uniform(0, 0.1 + attempt / 100))
                process.kill()
            if process.returncode != -signal.SIGKILL:
                break
            kills += 1
        assert process.returncode == 0
        assert output_in(folder) == expected
        shutil.rmtree(folder)
        jobs += 1
    print(f"\n{kills} kills in {jobs} jobs, each of which gave exactly a clean run's output")


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_a_kill_at_each_boundary(boundary, side, inputs, expected, tmp_path):
    folder = shutil.copytree(inputs, tmp_path / "job")
    for occasion in ("1", "2", "3" if boundary == "publish" else "last"):
        assert exit_code(folder, f"{side} {boundary}:{occasion}") == -signal.SIGKILL
    assert exit_code(folder) == 0
    assert output_in(folder) == expected


QUEUE = """
    import os, pathlib
    acknowledged = pathlib.Path({path!r})

    class Queue(SourceNode):
        def open_stream(self, context):
            self.position = int(acknowledged.read_text())
            while self.position < 5:
                yield self.position + 1
                self.position += 1
                context.request_barrier()
            while {stalls}:
                yield SAFE_POINT
                time.sleep(0.01)

        def snapshot(self):
            return self.position

        def restore(self, state):
            pass

        def commit(self, state):
            acknowledged.write_text(str(state))

    async def handle(message):
        await asyncio.sleep(3600 if message == 1 and {stalls} else 0)
        print(message)

    b.add_source(Queue).for_each(handle, concurrency=8)
    PipelineRunner(checkpoints={checkpoints}).run(b)
"""


@pytest.mark.parametrize("has_checkpoints", [False, True])
def test_a_slow_message_is_delivered_again_though_later_ones_finished(has_checkpoints, tmp_path):
    (path := tmp_path / "acknowledged").write_text("0")
    checkpoints = f"Checkpoints({str(tmp_path / 'state')!r})" if has_checkpoints else None
    script = QUEUE.format(path=str(path), stalls=True, checkpoints=checkpoints)
    with start_script(script) as process:
        try:
            assert {int(process.stdout.readline()) for _ in range(4)} == {2, 3, 4, 5}
            time.sleep(0.2)
        finally:
            process.kill()
            process.wait(DEADLINE)
    script = QUEUE.format(path=str(path), stalls=False, checkpoints=checkpoints)
    output, errors = finish_script(start_script(script))
    assert ("1" in output.split(), errors, path.read_text()) == (True, "", "5")
