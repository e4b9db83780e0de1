"""Brings together what the ranks of a job watched, without making any rank wait for another.

A collective would hang if one rank left the loop early or did not watch at all, so this uses the key-value store
through which torch.distributed's processes found each other.
"""

import json
import sys
from typing import Any

from feedbench.loading.watching.log import Watched


def _distributed() -> Any:
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def rank_and_world_size() -> tuple[int, int]:
    distributed = _distributed()
    return (distributed.get_rank(), distributed.get_world_size()) if distributed else (0, 1)


class Meeting:
    """Of the ranks that run one epoch of one loop. All of them give it the same name."""

    def __init__(self, name: str) -> None:
        self._key, self._store = f"feedbench.watch/{name}", None
        if distributed := _distributed():
            self._store = distributed.distributed_c10d._get_default_store()
            self._store.add(f"{self._key}/running", 1)

    def leave(self, own: Watched | None) -> list[Watched] | None:
        """The last rank to leave gets what all of them found, and the others get None."""
        alone = [own] if own else []
        if self._store is None or not _distributed():
            return alone
        try:
            self._store.append(f"{self._key}/rows", json.dumps(own and own.row()) + "\n")
            if self._store.add(f"{self._key}/running", -1):
                return None
            rows = map(json.loads, self._store.get(f"{self._key}/rows").splitlines())
        except RuntimeError:  # The rank that serves the store has ended.
            return alone
        return [Watched.from_row(row) for row in rows if row]
