"""Names a binary file that was given in place of a table or of pictures, and says what to give instead."""

import re

HEAD_BYTES = 512
_SAVE = "and save each picture as a file in its class's folder"
_KINDS = {
    rb"\x80[\x02-\x05]|PK\x03\x04.{26}[\w./-]*data\.pkl": (
        "a Python pickle, as CIFAR's batches and torch.save's files are, and is never loaded, since that can run any "
        "code. If you trust it, load it yourself, and save its pictures, in the shape (N, height, width, 3), and their "
        'labels with numpy.savez("train.npz", images=images, labels=labels)'
    ),
    rb".{4}\0{4}.{4}\x0a": f"a TFRecord file. Read it with tf.data.TFRecordDataset, {_SAVE}",
    rb".{16}\xde\xc0\xef\xbe": f"an LMDB database, whose values have no one form. Read it as its project does, {_SAVE}",
    rb"\x0a\x23\xd7\xce": f"a RecordIO file of MXNet. Read it with mxnet.recordio, {_SAVE}",
    rb"\x93NUMPY|PK\x03\x04.{26}[\w./-]*\.npy": "a file of NumPy arrays, which can be `images` or source.labels",
    rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]\0": "an IDX file, which can be `images` or source.labels",
    rb"MATLAB \d": "a MATLAB file, which can be `images` or source.labels",
    rb"\x89HDF": "an HDF5 file, which can be `images` or source.labels",
    rb"ARROW1|\xff{4}..\0\0": "an Arrow file, which can be `images` if it holds the pictures and ends in .arrow",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive. Unpack it, and give the folder",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a spreadsheet or a ZIP archive; save the table as CSV",
}
_BY_NAME = {
    r"\.mds(\.\w+)?$": f"an MDS shard of MosaicML. Read it with streaming.LocalDataset or StreamingDataset, {_SAVE}",
    r"\.tfrec(ords?)?(\b|_)": _KINDS[rb".{4}\0{4}.{4}\x0a"],
    r"\.(pkl|pickle)(\.gz)?$": next(iter(_KINDS.values())),
}


def kind_of_binary(name: str, head: bytes) -> str:
    """As in "this is ...", without the full stop. Empty for text, and for what is not known."""
    named = (kind for pattern, kind in _BY_NAME.items() if re.search(pattern, name.lower()))
    return next(named, "") or next((kind for start, kind in _KINDS.items() if re.match(start, head, re.DOTALL)), "")
