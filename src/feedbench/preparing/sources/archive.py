"""A zip or tar archive of folders as a source, or several. It is listed as the folder that it would unpack to."""

from collections.abc import Iterator

from feedbench.buckets import Location
from feedbench.loading.folders import suffixes
from feedbench.loading.folders.disk import is_clutter
from feedbench.loading.folders.rules import refuse_too_many
from feedbench.loading.folders.splits import role_of
from feedbench.loading.folders.tree import File, Tree
from feedbench.preparing.sources import SOURCES, storage
from feedbench.preparing.sources.members import (
    Member,
    inner_members,
    is_tar_in_tar,
    list_members,
    open_members,
    text_reader,
)
from feedbench.preparing.sources.paths import inside
from feedbench.preparing.sources.protocol import Listing, Source
from feedbench.preparing.sources.shards import find_shards, shard_splits, shards_of
from feedbench.preparing.sources.tree import list_tree
from feedbench.units import counted

# A member without a suffix is read to see whether it is an image, unless it is larger.
_MOST_SNIFFED_BYTES = 2**24

open_reader = open_members


def recognises(path: Location) -> bool:
    return bool(find_shards(path, SOURCES["archive"].shards).names)


def _members(source: Source, root: Location, shard: str) -> Iterator[Member]:
    """In a tar that holds no pictures, each plain tar counts as a folder of its name. Tars in those are not opened."""
    members = list(list_members(source, root, shard))
    nested, count = not any(member.name.lower().endswith(suffixes.IMAGES) for member in members), len(members)
    for member in members:
        if (
            not nested
            or not is_tar_in_tar(member.name, member)
            or any(map(is_clutter, (inside(member.name) or "").split("/")))
        ):
            yield member
            continue
        for inner in inner_members(source, root, member, count):
            count += 1
            yield inner._replace(name=f"{member.name[:-4]}/{inner.name}")


def list_entries(source: Source) -> Listing:
    shards, members, stamps, unsafe, again = shards_of(source), dict[str, Member](), dict[str, int](), [], []
    for shard, split in zip(shards.names, shard_splits(source, shards.names), strict=True):
        stamp = storage.stamp_of(shards.root / shard)
        for member in _members(source, shards.root, shard):
            if (path := inside(member.name)) is None:
                unsafe.append(member.name)
            elif not any(map(is_clutter, path.split("/"))):
                # train.zip beside val.zip may hold the class folders directly.
                is_bare = split and len(shards.names) > 1 and not any(map(role_of, path.split("/")[:-1]))
                path = f"{split}/{path}" if is_bare else path
                again += [path] if path in members else []
                members[path], stamps[path] = member, stamp
        refuse_too_many(source.path, len(members))
    tree, head = Tree(), text_reader(source, shards.root, members)
    for path, member in members.items():
        folder, _, name = path.rpartition("/")
        unnamed = "." not in name and 0 < member.size < _MOST_SNIFFED_BYTES
        sniffed = unnamed and suffixes.starts_like_an_image(head(path, 12))
        tree.add(File(folder, name, member.size, stamps[path], member.locator), sniffed)
    listing = list_tree(source, tree, head)
    for names, cause in ((unsafe, "whose name leads outside the archive"), (again, "that a later one replaces")):
        if names:
            listing.left_out.append(f"{counted(len(names), 'member')} {cause}, such as {names[0]}")
            listing.warnings.append(f"Left out: {listing.left_out[-1]}.")
    return listing
