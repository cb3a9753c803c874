"""Folders whose names, such as `year=2024`, are the values of columns."""

import json
import re
from decimal import Decimal
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

# In each file of ours: the types of the columns that only its folders' names hold.
_TYPES_KEY = b"npipeline.partition_types"
_LONGEST_NAME = 200
_NULL = "__HIVE_DEFAULT_PARTITION__"


def is_data(below_root: str) -> bool:
    """Say whether a file in a folder is part of its table, unlike `_SUCCESS` or `.a.crc`."""
    parts = re.split(r"[/\\]", below_root)
    return not any(part.startswith((".", "_")) and "=" not in part for part in parts)


def is_bookkeeping(below_root: str) -> bool:
    """Say whether a file is one that writers of tables leave beside them."""
    name = re.split(r"[/\\]", below_root)[-1]
    known = ("_SUCCESS", "_metadata", "_common_metadata", ".DS_Store")
    return name in known or bool(re.fullmatch(r"\..*\.crc|\.part-.*\.part", name))


def check_names(values: pa.Array) -> None:
    """Raise unless each value can name a folder, and be read from that."""
    tests = pa.types.is_nested, pa.types.is_binary, pa.types.is_duration, pa.types.is_time
    if any(test(values.type) for test in tests) or values.type == pa.uuid():
        raise ValueError(f"a value of type {values.type} cannot name a folder")
    for text in values.drop_null().unique().to_pylist() if pa.types.is_string(values.type) else ():
        if text == _NULL or "\0" in text or len(quote(text, safe="")) > _LONGEST_NAME:
            raise ValueError("this text is too long to name a folder, or has a meaning there")


def noting_types(schema: pa.Schema, names: list[str]) -> pa.Schema:
    """Give a schema that records the types of its partition columns."""
    types = {name: schema.field(name).type for name in names}
    described = {
        name: "aware" if getattr(kind, "tz", None) else str(kind) for name, kind in types.items()
    }
    return schema.with_metadata({**(schema.metadata or {}), _TYPES_KEY: json.dumps(described)})


def values_in(below_root: str, schema: pa.Schema) -> dict[str, Any]:
    """Give the values in a file's folders' names: as text, unless the file says what they were."""
    types = json.loads((schema.metadata or {}).get(_TYPES_KEY, "{}"))
    pairs = [part.split("=", 1) for part in re.split(r"[/\\]", below_root)[:-1] if "=" in part]
    texts = {unquote(name): unquote(text) for name, text in pairs}
    return {name: _typed(text, types.get(name)) for name, text in texts.items()}


def _typed(text: str, described: str | None) -> Any:
    if text == _NULL or described is None:
        return None if text == _NULL else text
    if described.startswith("decimal"):
        return Decimal(text)
    kind = pa.timestamp("us", "UTC") if described == "aware" else pa.type_for_alias(described)
    return pa.scalar(text).cast(kind).as_py()
