"""Numbers and truth values as people write them. Each function takes a column of text."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
TRUE = ("true", "t", "yes", "y", "1", "1.0", "1,0", "1.00", "1,00", "wahr", "vrai", "verdadero", "vero")
FALSE = ("false", "f", "no", "n", "0", "0.0", "0,0", "0.00", "0,00", "falsch", "faux", "falso")
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


class BadValueError(Exception):
    def __init__(self, row: int, cure: str) -> None:
        super().__init__(cure)
        self.row = row


def first_row(mask: np.ndarray) -> int:
    return int(np.argmax(mask))


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def _among(texts: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    return pc.is_in(pc.utf8_lower(texts), pa.array(words)).to_numpy(zero_copy_only=False)


def _narrow(texts: pa.Array) -> pa.Array:
    """Full-width digits, no-break spaces and the typographic minus become plain ones."""
    if pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        return texts
    return pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "−", "-")


def parse_booleans(texts: pa.Array, default: bool | None) -> np.ndarray:
    texts = _narrow(texts)
    true, missing = _among(texts, TRUE), _among(texts, MISSING if default is not None else ("\0",))
    unknown = ~(true | missing | _among(texts, FALSE))
    if unknown.any():
        raise BadValueError(first_row(unknown), "expected true/false or 1/0")
    return true | (missing & bool(default))


def parse_numbers(texts: pa.Array, separator: str) -> np.ndarray:
    """NaN where a cell is empty or says so."""
    texts = _narrow(texts)
    missing = _among(texts, MISSING)
    texts = pc.if_else(missing, "0", texts)
    if not _points_may_group(texts, separator):
        with suppress(pa.ArrowInvalid):
            return np.where(missing, np.nan, texts.cast(pa.float64()).to_numpy())
    grouped = _matches(texts, r"^[+-]?\d{1,3}([ '’]\d{3})+([.,]\d+)?$")
    texts = _with_decimal_points(pc.if_else(grouped, pc.replace_substring_regex(texts, "[ '’]", ""), texts), separator)
    unreadable = ~_matches(texts, _PLAIN)
    if unreadable.any():
        raise BadValueError(first_row(unreadable), "expected a plain number, without a unit")
    return np.where(missing, np.nan, texts.cast(pa.float64()).to_numpy())


def _written_with(decimal: str, group: str) -> str:
    return rf"^[+-]?(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{decimal}]\d*)?([eE][+-]?\d+)?$"


def _points_may_group(texts: pa.Array, separator: str) -> bool:
    """Whether 1.234 could be a thousand and more: where commas do not separate, and no value speaks against it."""
    if separator not in (";", "\t"):
        return False
    dotted = _matches(texts, r"\.")
    if not dotted.any() or (separator == "\t" and dotted.all()):
        return False
    return bool(_matches(texts, r"^[+-]?(\d{1,3}|[1-9]\d{0,2}(\.\d{3})+)$").all())


def _with_decimal_points(texts: pa.Array, separator: str) -> pa.Array:
    """One convention holds for a whole column, and a value that only one of them can read decides which."""
    point, comma = _matches(texts, _written_with(".", ",")), _matches(texts, _written_with(",", "."))
    unreadable = ~point & ~comma
    if unreadable.any():
        raise BadValueError(first_row(unreadable), "expected a plain number, without a unit")
    only_point, only_comma = point & ~comma, comma & ~point
    if only_point.any() and only_comma.any():
        row = max(first_row(only_point), first_row(only_comma))
        raise BadValueError(row, "the column mixes decimal points and decimal commas; use points throughout")
    if only_comma.any():
        return pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
    doubtful = _matches(texts, "[.,]" if _points_may_group(texts, separator) else ",")
    if doubtful.any() and not only_point.any():
        raise BadValueError(
            first_row(doubtful),
            "the mark could be a decimal or a thousands separator; save the table with commas between the columns, "
            "decimal points and no thousands separators",
        )
    return pc.replace_substring(texts, ",", "")
