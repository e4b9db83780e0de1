"""What is asked of the data that a32770e stored, both when it was written and in the tests."""

import feedbench

WIDTH, HEIGHT = 64, 48
TRAIN, VAL = range(13), range(13, 16)
STORES = {"tiled": "hdf5_packed", "tiled-32-95": "webdataset", "yuv-32": "lmdb"}
SEEDS = {"seeded": {"seed": 5}, "unseeded": {}}


def kept_of(index):
    """A number, text, lists of one shape, and lists of varying length."""
    boxes = [[index, 2, 30, 20 + box] for box in range(index % 3)]
    return {"score": index / 4, "caption": f'picture "{index}" ✓', "tags": [index % 2, index % 3], "boxes": boxes}


def open_for_training(folder, encoding, **more):
    return feedbench.open_loader(
        folder / "exports" / encoding, batch_size=3, workers=1, fields=["index", "crop"], **more
    )


def draws(batches):
    """Each sample's index, followed by its crop."""
    pairs = (zip(fields["index"].tolist(), fields["crop"].tolist(), strict=True) for _, _, fields in batches)
    return [[index, *crop] for batch in pairs for index, crop in batch]
