"""How a hook reads its stream, as far as its code shows. The planner cuts a stage when in doubt."""

import dis
from functools import lru_cache
from types import CodeType

_WITH_OPCODES = {"BEFORE_WITH", "BEFORE_ASYNC_WITH", "LOAD_SPECIAL"}


def asks_for_batches(hook: object) -> bool:
    """Say whether it mentions `batches`. A wrong guess changes only the size of the batches."""
    code = getattr(hook, "__code__", None)
    return code is not None and "batches" in code.co_names


def may_interrupt_reads(hook: object) -> bool:
    """Say whether an async hook could put a timeout around a read, or read in another task.

    It cannot if it has no `with` block, and uses its stream only in its own `async for` loops.
    """
    code = getattr(hook, "__code__", None)
    return not isinstance(code, CodeType) or code.co_argcount < 3 or not _only_loops(code)


@lru_cache(maxsize=256)
def _only_loops(code: CodeType) -> bool:
    stream = code.co_varnames[1]
    instructions = list(dis.get_instructions(code))
    names = [each.opname for each in instructions]
    uses = [
        names[index + 1 : index + 3]
        for index, each in enumerate(instructions)
        if each.argval == stream or (isinstance(each.argval, tuple) and stream in each.argval)
    ]
    is_loop = [use == ["GET_AITER", "GET_ANEXT"] for use in uses]
    return bool(uses) and all(is_loop) and _WITH_OPCODES.isdisjoint(names)
