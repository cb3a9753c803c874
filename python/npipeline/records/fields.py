"""The fields of a record class, and the quickest way to make an instance."""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_type_hints

from npipeline.model.copying import is_named_tuple, is_plain_class

REQUIRED: Any = object()


@dataclass(frozen=True)
class Field:
    """A constructor parameter of a record.

    Attributes:
        default: `REQUIRED`, or its value when it is left out. For a default that is made for each
            record, this is the marker that the constructor takes for it.
    """

    name: str
    annotation: Any
    default: Any = REQUIRED

    @property
    def is_required(self) -> bool:
        """Whether it has no default."""
        return self.default is REQUIRED


class RecordType:
    """A dataclass or `NamedTuple` class, as connectors see it.

    Attributes:
        fields: What its constructor takes, in order.
    """

    def __init__(self, cls: type) -> None:
        if not isinstance(cls, type) or not (dataclasses.is_dataclass(cls) or is_named_tuple(cls)):
            raise TypeError(f"record must be a dataclass or a NamedTuple class, got {cls!r}")
        self.cls = cls
        hints = get_type_hints(cls)
        parameters = inspect.signature(cls).parameters.values()
        self._parameters = [
            p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        self.fields = [
            Field(
                each.name,
                _unwrap(
                    hints.get(each.name, Any if each.annotation is each.empty else each.annotation)
                ),
                REQUIRED if each.default is each.empty else each.default,
            )
            for each in self._parameters
        ]

    def maker(self, defaulted: list[Field]) -> tuple[str, Callable[..., Any]]:
        """Say how the core makes a record from a value for each field.

        The constructor is bypassed only where it would do nothing but store the values.
        """
        cls, names = self.cls, [field.name for field in self.fields]
        if is_named_tuple(cls) and _has_generated_new(cls):
            return "tuple", cls
        if _only_stores(cls, names, defaulted):
            return "fields", cls
        if any(each.kind is each.KEYWORD_ONLY for each in self._parameters):
            return "call", lambda *values: cls(**dict(zip(names, values, strict=True)))
        return "call", cls


def _unwrap(annotation: Any) -> Any:
    return annotation.type if isinstance(annotation, dataclasses.InitVar) else annotation


def _has_generated_new(cls: Any) -> bool:
    owner = next(base for base in cls.__mro__ if "__new__" in vars(base))
    return "_fields" in vars(owner) and cls.__init__ is object.__init__ and type(cls) is type


def _only_stores(cls: Any, names: list[str], defaulted: list[Field]) -> bool:
    if not dataclasses.is_dataclass(cls) or "__dataclass_fields__" not in vars(cls):
        return False
    record: Any = cls
    fields = {field.name: field for field in dataclasses.fields(cls)}
    code = getattr(vars(cls).get("__init__"), "__code__", None)
    return (
        list(fields) == names
        and code is not None
        and code.co_filename == "<string>"
        and code.co_qualname.startswith("__create_fn__")
        and not hasattr(cls, "__post_init__")
        and (record.__dataclass_params__.frozen or record.__setattr__ is object.__setattr__)
        and is_plain_class(record)
        and type(cls) is type
        and all(fields[each.name].default is not dataclasses.MISSING for each in defaulted)
    )
