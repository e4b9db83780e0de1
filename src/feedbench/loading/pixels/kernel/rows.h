/* The inner loops of the resize. rows.c defines what they compute, and rows_avx2.c gives the same bytes sooner. */
#ifndef ROWS_H
#define ROWS_H

#include "kernel.h"

#define WEIGHT_BITS 14
/* JFIF's factors from Cb and Cr, times 2^13. */
enum { RED_CR = 11485, GREEN_CB = -2819, GREEN_CR = -5850, BLUE_CB = 14516 };

static inline uint8_t clamped(int value) { return MIN(MAX(value, 0), 255); }

/* Output i is the weighted sum of counts[i] inputs from starts[i] on.
 * Its weights are padded with zeros to `taps`, which is even. */
typedef struct {
    int size, taps;
    int *starts, *counts;
    int16_t *weights;
} Axis;

/* Rows of `channels` interleaved samples. Nothing at or after `end` may be read. */
typedef struct {
    const uint8_t *bytes, *end;
    size_t stride;
    int count, channels;
} Rows;

typedef struct {
    /* Resizes each row. `stride` is a multiple of 32, and what lies between the new rows may be overwritten. */
    bool (*across)(Scratch *, const Axis *, Rows, uint8_t *target, size_t stride);
    /* Makes output row `number` of `length` bytes. One row after the last may be read. */
    void (*down)(const Axis *, int number, const uint8_t *rows, size_t stride, uint8_t *target, int length);
    void (*to_rgb)(const uint8_t *luma, const uint8_t *blue, const uint8_t *red, uint8_t *target, int width);
    /* The same into planes, whose rows have room for a multiple of 32 bytes, as those that are read have. */
    void (*to_planes)(const uint8_t *luma, const uint8_t *blue, const uint8_t *red, uint8_t *const rgb[3], int width);
} RowCode;

extern const RowCode PORTABLE;
/* NULL where the processor has no AVX2. */
const RowCode *avx2_code(void);

#endif
