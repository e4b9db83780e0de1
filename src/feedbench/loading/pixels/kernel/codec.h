/* The borrowed libjpeg-turbo, and the catching of its errors. */
#ifndef CODEC_H
#define CODEC_H

#include <setjmp.h>

#include "kernel.h"
#include "libjpeg.h"

typedef struct {
#define DECLARE(result, name, arguments) result(*name) arguments;
    LIBJPEG_FUNCTIONS(DECLARE)
    int version, later, decompress_bytes, compress_bytes;
} Library;
extern Library lib;

typedef struct {
    union {
        Decompress in;
        Compress out;
        char room[STRUCTURE_ROOM];
    };
    Errors errors;
    jmp_buf failure;
} Codec;

/* Errors, and warnings of damaged data, then jump back to whoever last set `failure`. */
void catch_errors(Codec *);
Problem explain(Codec *, char *message);

#endif
