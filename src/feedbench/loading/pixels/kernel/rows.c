/* The inner loops for any processor. */
#include "rows.h"

#define HALF (1 << (WEIGHT_BITS - 1))
#define RUN 64

static inline void across_row(const Axis *axis, const uint8_t *row, int channels, uint8_t *restrict target) {
    for (int i = 0; i < axis->size; i++) {
        const uint8_t *from = row + (size_t)axis->starts[i] * channels;
        const int16_t *weights = axis->weights + (size_t)i * axis->taps;
        int sums[3] = {HALF, HALF, HALF};
        for (int tap = 0; tap < axis->counts[i]; tap++)
            for (int c = 0; c < channels; c++) sums[c] += weights[tap] * from[tap * channels + c];
        for (int c = 0; c < channels; c++) target[i * channels + c] = clamped(sums[c] >> WEIGHT_BITS);
    }
}

static bool across(Scratch *scratch, const Axis *axis, Rows rows, uint8_t *target, size_t stride) {
    (void)scratch;
    for (int y = 0; y < rows.count; y++) {
        if (rows.channels == 3)
            across_row(axis, rows.bytes + y * rows.stride, 3, target + y * stride);
        else
            across_row(axis, rows.bytes + y * rows.stride, 1, target + y * stride);
    }
    return true;
}

/* In runs, which compilers turn into vector code. */
static void down(const Axis *axis, int number, const uint8_t *rows, size_t stride, uint8_t *target, int length) {
    const int16_t *weights = axis->weights + (size_t)number * axis->taps;
    for (int first = 0; first < length; first += RUN) {
        int sums[RUN], run = MIN(RUN, length - first);
        for (int x = 0; x < run; x++) sums[x] = HALF;
        for (int tap = 0; tap < axis->counts[number]; tap++) {
            const uint8_t *from = rows + (axis->starts[number] + tap) * stride + first;
            for (int x = 0; x < run; x++) sums[x] += weights[tap] * from[x];
        }
        for (int x = 0; x < run; x++) target[first + x] = clamped(sums[x] >> WEIGHT_BITS);
    }
}

static inline int share(int colour, int factor) { return ((colour - 128) * factor + (1 << 12)) >> 13; }

static void to_rgb(const uint8_t *luma, const uint8_t *blue, const uint8_t *red, uint8_t *restrict target, int width) {
    for (int x = 0; x < width; x++) {
        target[3 * x] = clamped(luma[x] + share(red[x], RED_CR));
        target[3 * x + 1] = clamped(luma[x] + share(blue[x], GREEN_CB) + share(red[x], GREEN_CR));
        target[3 * x + 2] = clamped(luma[x] + share(blue[x], BLUE_CB));
    }
}

static void to_planes(const uint8_t *luma, const uint8_t *blue, const uint8_t *red, uint8_t *const rgb[3], int width) {
    uint8_t *restrict r = rgb[0], *restrict g = rgb[1], *restrict b = rgb[2];
    for (int x = 0; x < width; x++) r[x] = clamped(luma[x] + share(red[x], RED_CR));
    for (int x = 0; x < width; x++) g[x] = clamped(luma[x] + share(blue[x], GREEN_CB) + share(red[x], GREEN_CR));
    for (int x = 0; x < width; x++) b[x] = clamped(luma[x] + share(blue[x], BLUE_CB));
}

const RowCode PORTABLE = {across, down, to_rgb, to_planes};
