"""The compiled pixel path: a plain C library, which needs no header of Python's or of libjpeg's to build."""
