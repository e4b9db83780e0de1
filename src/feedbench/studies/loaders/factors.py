"""The search by factors: which candidates are screened, so that each store, encoding and engine gets a row.

They all differ in one thing from the pivot, as far as they can. Planning imports this module, so it stays light.
"""

from collections.abc import Collection, Sequence

from feedbench.loading.encoding_names import parse_encoding
from feedbench.loading.engines import ENGINES, store_engines
from feedbench.loading.stores import STORES

Pair = tuple[str, str]
Names = tuple[str, str, str]
"""Store, encoding and engine."""


def _place(store: str) -> tuple[bool, int]:
    """The pivot's store is the simplest but the folder, whose opening of files would hide what encodings gain."""
    return store == "folder", list(STORES).index(store)


def screened_pairs(pairs: Sequence[Pair], absent_stores: Collection[str], engines: Collection[str]) -> list[Pair]:
    """Each store in one encoding, and each encoding in one store.

    That encoding is a plain JPEG copy, if there is one: every store and engine takes it, and it is small.
    """

    def usable(store: str) -> bool:
        return store not in absent_stores and any(engine in engines for engine in store_engines(store))

    by_encoding = sorted(pairs, key=lambda pair: parse_encoding(pair[1]).family != "jpeg")
    by_store = sorted(pairs, key=lambda pair: (not usable(pair[0]), _place(pair[0])))
    # The first of each wins.
    stores, encodings = dict(reversed(by_encoding)), {name: store for store, name in reversed(by_store)}
    return [pair for pair in pairs if stores[pair[0]] == pair[1] or encodings[pair[1]] == pair[0]]


def screened_candidates(field: Sequence[Names]) -> list[Names]:
    """Of the candidates in those pairs: each pair with its simplest engine, and each other engine once."""
    simplest = sorted(field, key=lambda names: list(ENGINES).index(names[2]))
    chosen = set({names[:2]: names for names in reversed(simplest)}.values())
    by_pair = sorted(field, key=lambda names: (parse_encoding(names[1]).family != "jpeg", _place(names[0])))
    chosen |= set({names[2]: names for names in reversed(by_pair)}.values())
    return [names for names in field if names in chosen]
