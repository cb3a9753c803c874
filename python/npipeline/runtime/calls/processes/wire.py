"""Pickles what passes between a run and one worker process."""

import io
import marshal
import os
import pickle
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from npipeline.model.errors import WorkerError, abbreviate

Key = tuple[int, int]


class Codec:
    """One end's pickling.

    A class from a script or notebook goes by value the first time, and after that by a key. Sent
    by value again, it would overwrite the methods of the class that the other end already has.
    """

    def __init__(self) -> None:
        self._classes: dict[Key, type] = {}
        self._keys: dict[int, Key] = {}

    def dumps(self, message: object) -> memoryview:
        """Pickle a message, which must then be sent."""
        file = io.BytesIO()
        pickler = _Pickler(file, self._keys)
        # `new` fills while the message is pickled.
        pickler.dump((message, pickler.new))
        self._learn(pickler.new)
        return file.getbuffer()

    def loads(self, data: bytes | memoryview) -> Any:
        """Unpickle a message."""
        message, new = _Unpickler(io.BytesIO(data), self._classes).load()
        self._learn(new)
        return message

    def scratch(self) -> "Codec":
        """Give a copy, for pickling what will not be sent."""
        copy = Codec()
        copy._learn(self._classes.copy())
        return copy

    def problem_with(self, value: object) -> Exception | None:
        """Give the error from pickling a value, if there is one."""
        try:
            self.scratch().dumps(value)
        except Exception as error:
            return error
        return None

    def first_unpicklable(self, values: list[Any], what: str) -> tuple[int, WorkerError] | None:
        """Find the value that keeps a list from being pickled."""
        for index, value in enumerate(values):
            if problem := self.problem_with(value):
                return index, unpicklable(f"the {what} {abbreviate(value)}", problem)
        return None

    def _learn(self, classes: dict[Key, type]) -> None:
        self._classes.update(classes)
        self._keys.update({id(cls): key for key, cls in classes.items()})


def unpicklable(what: str, problem: Exception, verb: str = "pickled") -> WorkerError:
    """Give the error for something that cannot pass between processes."""
    error = WorkerError(
        f"{what} cannot be {verb}, as executor='processes' needs: "
        f"{type(problem).__name__}: {problem}"
    )
    error.__cause__ = problem
    return error


def _class_by_key(key: Key) -> type:
    raise pickle.UnpicklingError("only a Codec knows its classes")


def _reduce_code(code: CodeType) -> tuple[Any, ...]:
    """cloudpickle would replace the file's name, which a traceback needs."""
    return marshal.loads, (marshal.dumps(code),)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, keys: dict[int, Key]) -> None:
        # A plain dict, because the `ChainMap` would run Python for every object.
        own, registered = cloudpickle.Pickler.dispatch_table.maps
        self.dispatch_table = {**registered, **own, CodeType: _reduce_code}
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.new: dict[Key, type] = {}
        self._keys = keys

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, type):
            return (
                super().reducer_override(value) if type(value) is FunctionType else NotImplemented
            )
        if key := self._keys.get(id(value)):
            return _class_by_key, (key,)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented:
            self.new[os.getpid(), id(value)] = value
        return reduced


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, classes: dict[Key, type]) -> None:
        super().__init__(file)
        self._classes = classes

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._classes.__getitem__ if found is _class_by_key else found
