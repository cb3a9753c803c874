"""The item types that nodes and functions declare, and when two of them clash.

Whatever is not plainly a clash passes: type checkers see more than can be known here.
"""

import inspect
from dataclasses import dataclass
from types import FunctionType, NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, is_typeddict

_PROMOTIONS: dict[type, tuple[type, ...]] = {
    float: (int,),
    complex: (int, float),
    bytes: (bytearray, memoryview),
}
_DISJOINT = (int, float, complex, str, bytes, list, tuple, dict, set, frozenset, NoneType)


@dataclass(frozen=True)
class Narrowed:
    """Some subtype of a type, as comes out of a filter."""

    bound: Any


def declared_types(node: object, base: Any) -> tuple[Any, ...]:
    """Give the type arguments that a node, or node class, fills in for a generic base."""
    alias = getattr(node, "__orig_class__", node)
    if not isinstance(get_origin(alias) or alias, type):
        alias = type(node)
    return _arguments_for(alias, base) or (Any,) * len(base.__parameters__)


def _arguments_for(alias: Any, base: type) -> tuple[Any, ...]:
    cls, arguments = get_origin(alias) or alias, get_args(alias)
    if cls is base:
        return arguments
    given = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
    for parent in vars(cls).get("__orig_bases__", cls.__bases__):
        origin = get_origin(parent) or parent
        if isinstance(origin, type) and base in origin.__mro__:
            found = _arguments_for(parent, base)
            return tuple(given.get(a, a) if isinstance(a, TypeVar) else a for a in found)
    return ()


def _annotations(function: object) -> dict[str, Any]:
    # A wrapper inherits the annotations of what it wraps, but may take or give something else.
    if not isinstance(function, FunctionType) or hasattr(function, "__wrapped__"):
        return {}
    try:
        return inspect.get_annotations(function, eval_str=True)
    except Exception:  # They may name what only a type checker imports.
        return {}


def parameter_type(function: Any) -> Any:
    """Give the annotation of a plain function's first parameter, or `Any`."""
    annotations = _annotations(function)
    if not annotations or not function.__code__.co_argcount:
        return Any
    return annotations.get(function.__code__.co_varnames[0], Any)


def return_type(function: object) -> Any:
    """Give a plain function's return annotation, or `Any`."""
    return _annotations(function).get("return", Any)


def clashes(given: Any, wanted: Any) -> bool:
    """Say whether items of one type are sure not to suit a node that wants the other."""
    if given is Any or wanted is Any:
        return False
    if isinstance(given, Narrowed):
        return _is_disjoint(given.bound, wanted)
    # With a union given, the items that really flow may all be of a member that suits.
    return all(_class_clashes(one, other) for one in _members(given) for other in _members(wanted))


def _is_disjoint(bound: Any, wanted: Any) -> bool:
    while isinstance(bound, Narrowed):
        bound = bound.bound
    classes = [get_origin(each) or each for each in (*_members(bound), *_members(wanted))]
    return all(each in _DISJOINT for each in classes) and (
        clashes(bound, wanted) and clashes(wanted, bound)
    )


def _members(annotation: Any) -> list[Any]:
    origin = get_origin(annotation)
    if origin is Annotated:
        return _members(get_args(annotation)[0])
    if origin is Union or origin is UnionType:
        return [member for each in get_args(annotation) for member in _members(each)]
    return [NoneType if annotation is None else annotation]


def _class_clashes(given: Any, wanted: Any) -> bool:
    given_class, wanted_class = get_origin(given) or given, get_origin(wanted) or wanted
    if not _is_nominal(given_class) or not _is_nominal(wanted_class):
        return False
    if not issubclass(given_class, (wanted_class, *_PROMOTIONS.get(wanted_class, ()))):
        return True
    if given_class is wanted_class is list and get_args(given) and get_args(wanted):
        return clashes(get_args(given)[0], get_args(wanted)[0])
    return False


def _is_nominal(cls: Any) -> bool:
    # The classes of `typing`, such as `IO`, stand for others that do not inherit from them.
    return (
        isinstance(cls, type)
        and cls.__module__ not in ("typing", "typing_extensions")
        and not getattr(cls, "_is_protocol", False)
        and not (is_typeddict(cls) or hasattr(cls, "__required_keys__"))
    )


def type_name(annotation: Any) -> str:
    """Spell a type for a message."""
    if isinstance(annotation, Narrowed):
        return type_name(annotation.bound)
    if get_origin(annotation) is list and get_args(annotation):
        return f"list[{type_name(get_args(annotation)[0])}]"
    return annotation.__name__ if isinstance(annotation, type) else str(annotation)
