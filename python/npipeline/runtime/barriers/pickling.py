"""A state as bytes. A run's `Checkpoints` in it come back as those of the run that resumes it."""

import copyreg
import io
import pickle
from typing import Any

from npipeline.model.checkpoints import Checkpoints

# Fixed, so that any supported Python reads what another wrote.
_PROTOCOL = 5


def dumps(state: object) -> bytes:
    """Pickle a state."""
    output = io.BytesIO()
    pickler = pickle.Pickler(output, _PROTOCOL)
    pickler.dispatch_table = {**copyreg.dispatch_table, Checkpoints: lambda _: (Checkpoints, ())}
    pickler.dump(state)
    return output.getvalue()


def loads(pickled: bytes, checkpoints: Checkpoints | None) -> Any:
    """Unpickle a state for a run."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return (lambda: checkpoints) if found is Checkpoints else found

    return Unpickler(io.BytesIO(pickled)).load()
