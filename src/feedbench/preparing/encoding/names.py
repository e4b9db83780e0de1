"""The names of stores and encodings as types of the configuration, which check and tidy them."""

from typing import Annotated

from pydantic import AfterValidator

from feedbench.errors import nearest
from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.stores import STORES


def _store(name: str) -> str:
    if name.strip().lower() not in STORES:
        raise ValueError(f'unknown store "{name}"; {nearest(name, STORES)}')
    return name.strip().lower()


StoreName = Annotated[str, AfterValidator(_store)]
EncodingName = Annotated[str, AfterValidator(lambda name: parse_encoding(name).name)]
