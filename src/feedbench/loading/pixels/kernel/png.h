/* PNG files of 8 bits, grey or RGB, that are not interlaced. */
#ifndef PNG_H
#define PNG_H

#include "decoder.h"

#define PNG_SIGNATURE_BYTES 8
#define PNG_HEAD_BYTES 29
/* A chunk's length and kind come before its content, and its checksum after. */
#define CHUNK_FRAME_BYTES 12
#define IS_CHUNK(kind, name) (!memcmp(kind, name, 4))

/* From a file's first PNG_HEAD_BYTES: 1 or 3, or 0 for any other kind of file. */
int png_channels(const uint8_t *head, int *width, int *height);
Problem decode_png(Scratch *, Bytes file, int width, int height, Picture *);

#endif
