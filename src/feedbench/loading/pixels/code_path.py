"""Names the code that makes the pixels, for the rows and the digests of timings. It imports little."""


def code_path() -> str:
    return "python"


def decoder_name() -> str:
    return "simplejpeg"
