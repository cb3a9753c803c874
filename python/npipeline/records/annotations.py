"""Reading a field's annotation."""

from datetime import date, datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Literal, Union, get_args, get_origin

from npipeline.records.kinds import Validated

_COMMONEST = {str, int, float, bool, date, datetime}


def members_of(annotation: Any) -> tuple[list[Any], bool]:
    """Give the types that it allows besides `None`, past any alias, and whether it allows that."""
    if type(annotation) is type and annotation in _COMMONEST:
        return [annotation], False
    if isinstance(annotation, Validated):
        return members_of(annotation.annotation)
    origin = get_origin(annotation)
    if origin in (Annotated, Final):
        return members_of(get_args(annotation)[0])
    if origin in (Union, UnionType):
        parts = [members_of(each) for each in get_args(annotation)]
        return [each for members, _ in parts for each in members], any(each for _, each in parts)
    if hasattr(annotation, "__supertype__"):  # A `NewType`.
        return members_of(annotation.__supertype__)
    if type(annotation).__name__ == "TypeAliasType":
        return members_of(annotation.__value__)
    if annotation in (None, NoneType):
        return [], True
    if getattr(annotation, "__name__", None) == "UnsetType":  # It is msgspec's for "left out".
        return [], False
    allows_none = origin is Literal and None in get_args(annotation)
    return [Any if annotation is object else annotation], allows_none


def without_none(annotation: Any) -> tuple[Any, bool]:
    """Give its one type apart from `None`, or else itself, and whether it allows `None`."""
    members, is_optional = members_of(annotation)
    return members[0] if len(members) == 1 else annotation, is_optional
