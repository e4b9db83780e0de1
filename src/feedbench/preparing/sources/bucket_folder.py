"""Lists the objects below a prefix as the folder that they would be downloaded to."""

import posixpath
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from feedbench.buckets import Url
from feedbench.loading.folders import suffixes
from feedbench.loading.folders.rules import refuse_too_many
from feedbench.loading.folders.tree import File, Tree
from feedbench.preparing.sources import bucket, storage
from feedbench.preparing.sources.protocol import Listing, Source
from feedbench.preparing.sources.tree import list_tree

_SMALL_BYTES = 2**16


class _Sidecars:
    """Once a second small file of a kind is asked for, the rest of that kind will be too."""

    def __init__(self, prefix: Url, names: list[str]) -> None:
        self._prefix, self._names, self._asked, self._read = prefix, names, Counter[str](), dict[str, bytes]()

    def _fetch(self, name: str) -> bytes:
        return (self._prefix / name).read(stamp=bucket.existing(self._prefix / name).stamp)

    def __call__(self, name: str, most: int) -> bytes:
        if most < bucket.existing(self._prefix / name).size:
            return storage.read_range(self._prefix / name, 0, most)
        self._asked[suffix := posixpath.splitext(name)[1]] += 1
        if self._asked[suffix] == 2:
            listed = bucket.objects(self._prefix)
            alike = [each for each in self._names if each.endswith(suffix) and listed[each].size <= _SMALL_BYTES]
            with ThreadPoolExecutor(bucket.AT_ONCE) as pool:
                self._read.update(zip(alike, pool.map(self._fetch, alike), strict=True))
        return self._read[name] if name in self._read else self._fetch(name)


def list_prefix(source: Source, prefix: Url) -> Listing:
    listed, names, others = bucket.objects(prefix), list(storage.walk(prefix)), list[str]()
    unsure = [name for name in names if not name.lower().endswith((*suffixes.IMAGES, *suffixes.TEXTS))]
    with ThreadPoolExecutor(bucket.AT_ONCE) as pool:
        heads = pool.map(lambda name: storage.read_range(prefix / name, 0, 12), unsure)
        sniffed = {name for name, head in zip(unsure, heads, strict=True) if suffixes.starts_like_an_image(head)}
    tree = Tree(others=others)
    for name in names:
        folder, _, own = name.rpartition("/")
        tree.add(File(folder, own, listed[name].size, listed[name].stamp), name in sniffed)
    refuse_too_many(source.path, len(tree.images))
    return list_tree(source, tree, _Sidecars(prefix, others))
