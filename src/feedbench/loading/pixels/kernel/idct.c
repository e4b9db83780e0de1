/* The inverse DCT for any processor. idct_avx2.c gives the same bytes sooner. */
#include "idct.h"

uint8_t ZIGZAG_PLACES[64];

__attribute__((constructor)) static void walk_zigzag(void) {
    for (int diagonal = 0, n = 0; diagonal < 15; diagonal++)
        for (int at = MAX(diagonal - 7, 0); at <= MIN(diagonal, 7); at++)
            ZIGZAG_PLACES[n++] = diagonal % 2 ? place_of(at, diagonal - at) : place_of(diagonal - at, at);
}

/* Transforms `count` lines side by side. The sums of a damaged file may wrap around, and so are unsigned. */
INLINE void transform(int side, int count, int16_t in[8][8], unsigned rounding, int shift, int16_t out[8][8]) {
#pragma GCC unroll 4
    for (int n = 0; n < side / 2; n++) {
        const int *weights = WEIGHTS(side)[n];
#pragma GCC unroll 1
        for (int line = 0; line < count; line++) {
            unsigned even = rounding, odd = 0;
            for (int k = 0; k < 4; k++) {
                even += weights[k] * in[k][line];
                odd += weights[4 + k] * in[4 + k][line];
            }
            out[n][line] = MIN(MAX((int)(even + odd) >> shift, INT16_MIN), INT16_MAX);
            out[side - 1 - n][line] = MIN(MAX((int)(even - odd) >> shift, INT16_MIN), INT16_MAX);
        }
    }
}

INLINE void invert(int side, int16_t *block, int16_t dc, const int16_t *steps, uint8_t *target, size_t stride) {
    int16_t in[8][8], out[8][8];
    block[0] = dc;
    for (int pair = 0; pair < 4; pair++)
        for (int column = 0; column < 8; column++)
            for (int row = 0, at = 16 * pair + 2 * column; row < 2; row++, at++)
                in[2 * pair + row][column] = block[at] * steps[at];
    memset(block, 0, 64 * sizeof(int16_t));
    transform(side, 8, in, COLUMN_ROUNDING(side), COLUMN_SHIFT(side), out);
    for (int column = 0; column < 8; column++)
        for (int y = 0; y < side; y++) in[column][y] = out[y][column];
    transform(side, side, in, ROW_ROUNDING(side), ROW_SHIFT(side), out);
    for (int y = 0; y < side; y++)
        for (int x = 0; x < side; x++) target[y * stride + x] = MIN(MAX(out[x][y], 0), 255);
}

#define DEFINE(side)                                                                                              \
    static void invert_##side(int16_t *block, int16_t dc, const int16_t *steps, uint8_t *target, size_t stride) { \
        invert(side, block, dc, steps, target, stride);                                                           \
    }
DEFINE(8)
DEFINE(4)
DEFINE(2)

static void invert_1(int16_t *block, int16_t dc, const int16_t *steps, uint8_t *target, size_t stride) {
    (void)stride;
    *target = MIN(MAX(((dc * steps[0] + 4) >> 3) + 128, 0), 255);
    memset(block, 0, 64 * sizeof(int16_t));
}

Inverse *plain_inverse(int side) {
    return side == 8 ? invert_8 : side == 4 ? invert_4 : side == 2 ? invert_2 : invert_1;
}
