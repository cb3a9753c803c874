"""Turning records into rows of fixed columns."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import Any

from npipeline.model.aggregated import Aggregated
from npipeline.model.copying import is_named_tuple
from npipeline.model.errors import RecordError, abbreviate
from npipeline.model.failure import Failure
from npipeline.records.failures import as_plain_values
from npipeline.records.groups import as_flat_values

Row = tuple[Any, ...]


def column_names(record: Any) -> list[Any]:
    """Give the keys of a dict, or the fields of a dataclass or `NamedTuple` or of its class."""
    if isinstance(record, Aggregated):
        return list(as_flat_values(record))
    cls = record if isinstance(record, type) else type(record)
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    if is_named_tuple(cls):
        return list(record._fields)
    if isinstance(record, Mapping):
        return list(record)
    raise RecordError(f"expected a dict, a dataclass or a NamedTuple, got {abbreviate(record)}")


class RowLayout:
    """Gives each record's values in the order of `columns`.

    A column that a record lacks is `None`. A key or field without a column is a `RecordError`.
    """

    def __init__(self, columns: Sequence[Any]) -> None:
        self.columns = list(columns)
        self._known = set(columns)
        self._getters: dict[type, Callable[[Any], Row]] = {}
        self._get_items = _as_row(itemgetter, self.columns)

    def row(self, record: Any) -> Row:
        """Give a record's values."""
        getter = self._getters.get(type(record))
        if getter is None:
            getter = self._getters[type(record)] = self._getter_for(record)
        return getter(record)

    def _getter_for(self, record: Any) -> Callable[[Any], Row]:
        if isinstance(record, Mapping):
            return self._from_mapping
        if isinstance(record, Aggregated):
            return lambda group: self._from_mapping(as_flat_values(group))
        if isinstance(record, Failure):
            return lambda failure: self._from_mapping(as_plain_values(failure))
        names = column_names(record)
        self._refuse_extra(names)
        if len(names) == len(self.columns):
            return _as_row(attrgetter, self.columns)
        return lambda each: tuple(getattr(each, c) if c in names else None for c in self.columns)

    def _from_mapping(self, record: Mapping[Any, Any]) -> Row:
        if type(record) is dict and len(record) == len(self.columns):
            try:
                return self._get_items(record)
            except KeyError:
                pass
        self._refuse_extra(list(record))
        return tuple(map(record.get, self.columns))

    def _refuse_extra(self, names: list[Any]) -> None:
        for name in names:
            if name not in self._known:
                reason = f"there is no such column. The columns are {self.columns}"
                raise RecordError(reason, column=str(name))


def _as_row(getter: Callable[..., Any], columns: list[Any]) -> Callable[[Any], Row]:
    if len(columns) > 1:
        several: Callable[[Any], Row] = getter(*columns)
        return several
    getters = [getter(column) for column in columns]
    return lambda record: tuple([get(record) for get in getters])
