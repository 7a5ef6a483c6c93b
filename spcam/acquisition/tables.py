"""A rig file's tables as checked values, however people spell what has only one meaning."""

from typing import Any

import msgspec
from msgspec import inspect

from spcam.errors import InputError


def parse_table[Table](table: dict[str, Any], kind: type[Table], name: str = "") -> Table:
    """Choices may be in any letter case, and numbers with or without quotes."""
    try:
        return msgspec.convert(_respelt(table, inspect.type_info(kind), "$"), kind, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", f"`{name}." if name else "`")
        raise InputError(f"Correct the rig file: {problem}.") from None


def with_plain_keys(table: dict[str, Any]) -> dict[str, Any]:
    """In lower case, and with underscores for hyphens."""
    plain = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(plain) < len(table):
        raise InputError(f"Correct the rig file: one of {', '.join(table)} is given twice.")
    return plain


def _respelt(value: Any, kind: inspect.Type, path: str) -> Any:
    match kind:
        case inspect.StructType(fields=fields) if isinstance(value, dict):
            kinds = {field.name: field.type for field in fields}
            if unknown := [key for key in value if key not in kinds]:
                raise msgspec.ValidationError(
                    f"there is no key `{path}.{unknown[0]}`. Choose from: {', '.join(kinds)}"
                )
            return {key: _respelt(entry, kinds[key], f"{path}.{key}") for key, entry in value.items()}
        case inspect.UnionType(types=(first, inspect.NoneType())) if value is not None:
            return _respelt(value, first, path)
        case inspect.LiteralType(values=values):
            choices = {str(choice): choice for choice in values}
            if (spelt := str(value).strip().lower()) not in choices:
                raise msgspec.ValidationError(
                    f"`{path}` cannot be {value}. Choose from: {', '.join(choices)}"
                )
            return choices[spelt]
        case inspect.VarTupleType(item_type=item) if isinstance(value, list):
            return [_respelt(entry, item, path) for entry in value]
        case inspect.StrType() if type(value) is int:  # a serial number
            return str(value)
    return value
