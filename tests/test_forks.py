"""A fork runs pipelines of its own, and leaves those of its parent alone."""

import sys

import pytest
from fork_job import KINDS
from support import finish_script, start_job_script
from terminal import Terminal

FORKS = ["by_os", "by_multiprocessing"]


@pytest.fixture
def output_of(tmp_path):
    def run(script):
        process = start_job_script(tmp_path, script)
        output, errors = finish_script(process)
        assert (errors, process.returncode) == ("", 0)
        return output.split()

    return run


@pytest.mark.parametrize("kind", KINDS)
def test_a_fork_after_runs_can_run_its_own(kind, output_of):
    script = f"""
        def in_each_way():
            for backend in (None, "asyncio", "trio"):
                copy("{kind}", backend=backend)
            job = Job("{kind}", half_way=bool)
            with job.runner.start(job.whole()):
                pass
            job.check()
            job = Job("{kind}", half_way=bool)
            with job.runner.stream(job.rows) as rows:
                assert len(list(rows)) == ROWS
        in_each_way()
        print(by_os(in_each_way), by_multiprocessing(in_each_way))
    """
    assert output_of(script) == ["0", "0"]


@pytest.mark.parametrize("fork", FORKS)
@pytest.mark.parametrize("kinds", [["plain"], KINDS], ids=["plain", "all"])
def test_a_fork_during_a_run_can_run_its_own(fork, kinds, output_of):
    script = f"""
        job = Job(*{kinds})
        with job.runner.start(job.whole()):
            job.is_half_way.wait()
            print({fork}(lambda: copy(*{kinds}, name="own")))
            job.go_on.set()
        job.check()
    """
    assert output_of(script) == ["0"]


@pytest.mark.parametrize("leave", ["pass", "token.cancel()", "token.drain()"])
def test_a_fork_leaves_the_block_without_ending_the_run(leave, output_of):
    script = f"""
        job, token = Job(*KINDS), CancellationToken()
        with job.runner.start(job.whole(), PipelineContext(cancellation=token)) as run:
            job.is_half_way.wait()
            if child := os.fork():
                print(exit_code(child))
                job.go_on.set()
            else:
                {leave}
        job.check() if child else print(run.result)
    """
    assert output_of(script) == ["None", "0"]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_fork_of_a_task_leaves_its_block(backend, output_of):
    """The event loop itself is shared with the parent, so the fork must not return to that."""
    script = f"""
        async def main():
            job = Job(*KINDS)
            async with job.runner.start(job.whole()):
                while not job.is_half_way.is_set():
                    await anyio.sleep(0.01)
                if child := os.fork():
                    print(exit_code(child), by_multiprocessing(bool))
                    job.go_on.set()
            job.check() if child else os._exit(3)
        anyio.run(main, backend="{backend}")
    """
    assert output_of(script) == ["3", "0"]


@pytest.mark.parametrize("kinds", [["plain"], KINDS], ids=["plain", "all"])
def test_a_fork_cannot_read_its_parents_stream(kinds, output_of):
    script = f"""
        def read():
            try:
                list(rows)
            except PipelineError as error:
                print("forked" in str(error))
        job = Job(*{kinds}, half_way=bool)
        with job.runner.stream(job.rows) as rows:
            first = list(itertools.islice(rows, 1000))
            print(by_os(read), len(first + list(rows)) == ROWS)
    """
    assert output_of(script) == ["True", "0", "True"]


def test_a_forks_exit_does_not_close_its_parents_generators(output_of):
    script = """
        def numbers():
            try:
                yield from range(3)
            finally:
                os.write(1, b"closed ")
        def main():
            with PipelineRunner().stream(PipelineBuilder().add_source(numbers())) as items:
                next(iter(items))
                print(by_os(lambda: 0))
        main()
    """
    assert output_of(script) == ["0", "closed"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_nodes_fork_can_exit(kind, output_of):
    script = f"""
        copy("{kind}", half_way=lambda: print(by_os(lambda: 3), by_multiprocessing(bool)))
    """
    assert output_of(script) == ["3", "0"]


@pytest.mark.parametrize(
    ("ending", "message"),
    [("1 / 0", "ZeroDivisionError"), ("sys.exit('no luck')", "no luck"), ("None", "forked")],
)
@pytest.mark.parametrize("kind", ["checkpoints", "threads", "timed"])
def test_a_nodes_fork_that_comes_back_to_the_run_is_ended(kind, ending, message, tmp_path):
    script = f"""
        def fork():
            print(exit_code(child)) if (child := os.fork()) else {ending}
        copy("{kind}", half_way=fork)
    """
    process = start_job_script(tmp_path, script)
    output, errors = finish_script(process)
    assert (output, process.returncode) == ("1\n", 0)
    assert message in errors.splitlines()[-1]


def test_a_fork_can_write_a_file_once_its_parent_has(output_of):
    script = """
        job = Job()
        with job.runner.start(job.whole()):
            job.is_half_way.wait()
            end = lingering(then=copy)
            job.go_on.set()
        job.check()
        print(end())
    """
    assert output_of(script) == ["0"]


def test_a_fork_does_not_keep_the_checkpoints_locked(output_of):
    """One made in C runs no hooks, like that of `subprocess` until it starts its program."""
    script = """
        import ctypes, signal
        libc, children = ctypes.PyDLL(None), []
        copy("checkpoints", half_way=lambda: children.append(libc.fork() or libc.pause()))
        try:
            copy("checkpoints")
        finally:
            os.kill(children[0], signal.SIGKILL)
        print(exit_code(children[0]))
    """
    assert output_of(script) == ["-9"]


def test_a_fork_can_resume_the_run_of_its_killed_parent(output_of):
    script = """
        def resume(parent=os.getpid()):
            while os.getppid() == parent:
                time.sleep(0.01)
            job = Job("checkpoints", half_way=bool)
            print(job.runner.run(job.whole()).resumed)
            job.check()
        job = Job("checkpoints")
        with job.runner.start(job.whole()):
            job.is_half_way.wait()
            lingering(resume)
            os._exit(0)
    """
    assert output_of(script) == ["True"]


def test_a_fork_while_a_worker_starts_does_not_hold_the_run_up(output_of):
    script = """
        import subprocess
        def fork_meanwhile(*arguments, fork_exec=subprocess._fork_exec):
            forker.start()
            forker.join(0.2)
            return fork_exec(*arguments)
        subprocess._fork_exec, ends = fork_meanwhile, []
        forker = threading.Thread(target=lambda: ends.append(lingering()))
        copy("processes")
        forker.join()
        print(ends[0]())
    """
    assert output_of(script) == ["0"]


def test_the_first_worker_may_start_in_the_middle_of_a_fork(output_of):
    script = """
        import logging
        os.register_at_fork(before=lambda: copy("processes"))
        print(by_os(lambda: copy("processes")))
    """
    assert output_of(script) == ["0"]


def test_a_forks_exit_leaves_a_workbook_that_is_being_written(output_of):
    script = """
        from npipeline.connectors.excel import ExcelSink, ExcelSource, sink
        from npipeline.testing import run_node
        def fill_later(*arguments, fill=sink._fill):
            job.is_half_way.set()
            job.go_on.wait()
            fill(*arguments)
        sink._fill, job = fill_later, Job()
        b.add_source([{"number": 7}]).to(ExcelSink("out.xlsx"))
        with PipelineRunner().start(b):
            job.is_half_way.wait()
            print(by_os(lambda: 0))
            job.go_on.set()
        print(run_node(ExcelSource("out.xlsx")).outputs == [{"number": 7}])
    """
    assert output_of(script) == ["0", "True"]


def test_forks_do_not_retry_in_step(output_of):
    script = """
        from npipeline.observe import Observer
        class Pauses(Observer):
            def retrying(self, run, failure, pause):
                print(pause)
        b.add_source(["x"]).map(int, on_error=Retry(2, backoff=0.001, then=Skip())).discard()
        def run():
            PipelineRunner(observers=[Pauses()]).run(b)
        run(), by_os(run), by_os(run)
    """
    assert len(set(output_of(script))) == 3


def test_a_forks_exit_leaves_the_terminals_rows_to_the_run(tmp_path):
    script = """if True:
        import os, sys, warnings
        from npipeline import *
        warnings.simplefilter("ignore")
        (b := PipelineBuilder()).add_source(Channel(1), "quiet").discard()
        with PipelineRunner(progress=True).start(b):
            input()
            print("forked", os.waitpid(os.fork() or sys.exit(), 0)[1])
            input()
    """
    with Terminal([sys.executable, "-c", script], tmp_path) as terminal:
        terminal.wait_for("quiet")
        terminal.type("\n")
        terminal.wait_for("forked 0")
        assert b"\x1b[r" not in terminal.raw
        terminal.type("\n")
        assert terminal.finish() == 0
        assert terminal.scrolls_whole
