/* The inner loops of the operations. loops_plain.h defines what they compute. */
#ifndef LOOPS_H
#define LOOPS_H

#include "kernel.h"

/* Pixels that lie along a straight line through a picture whose pixels are packed in four bytes each.
 * Pixel i is at `start + i * step` from `origin`, across and down, where whole numbers are the centres of pixels. */
typedef struct {
    const uint32_t *origin;
    int stride, count;
    float start[2], step[2];
    float bias; /* Added before the result is truncated. */
} Line;

/* The mean and the standard deviation for each of a run of values, in which the channels may take turns. */
#define SCALING_RUN 96
typedef struct {
    float means[SCALING_RUN], spreads[SCALING_RUN];
} Scaling;

typedef struct {
    void (*split)(const uint8_t *rgb, uint8_t *r, uint8_t *g, uint8_t *b, int count);
    void (*join)(const uint8_t *r, const uint8_t *g, const uint8_t *b, uint8_t *rgb, int count);
    void (*pack)(const uint8_t *r, const uint8_t *g, const uint8_t *b, uint32_t *packed, int count);
    void (*normalise)(const uint8_t *bytes, const Scaling *, float *values, int count);
    void (*reverse)(const uint8_t *last, uint8_t *to, int count);
    /* `count` is a multiple of 32. */
    void (*look_up)(const uint8_t table[256], uint8_t *bytes, size_t count);
    void (*grey)(const uint8_t *r, const uint8_t *g, const uint8_t *b, uint8_t *grey, size_t count);
    uint32_t (*sum)(const uint8_t *bytes, int count);
    /* Widens the least and the most to hold these bytes. */
    void (*extremes)(const uint8_t *bytes, int count, uint8_t range[2]);
    void (*blend)(const uint8_t *base, float factor, uint8_t *bytes, size_t count);
    void (*hue)(uint8_t *r, uint8_t *g, uint8_t *b, int shift, size_t count);
    void (*torch_hue)(uint8_t *r, uint8_t *g, uint8_t *b, float shift, size_t count);
    /* These two read around `from`. `step` leads to the next tap, and `count` is a multiple of 32. */
    void (*smooth)(const uint8_t *from, ptrdiff_t stride, uint8_t *to, size_t count);
    void (*box)(const uint8_t *from, ptrdiff_t step, int radius, uint32_t inner, uint32_t outer, uint8_t *to,
                size_t count);
    /* With two or four taps each way. Up to 7 bytes after each row's `count` may be overwritten. */
    void (*interpolate)(const Line *, int taps, uint8_t *const rows[3]);
} Loops;

extern const Loops PORTABLE_LOOPS;
/* NULL where the processor has no AVX2. */
const Loops *avx2_loops(void);

#endif
