/* The inner loops of the operations, for any processor. */
#define LOOP static
#include "loops_plain.h"

static void look_up(const uint8_t table[256], uint8_t *restrict bytes, size_t count) {
    for (size_t i = 0; i < count; i++) bytes[i] = table[bytes[i]];
}

/* The weights of the taps but the one at or before the point, which has the rest. The cubic is Pillow's for warps. */
static inline void weigh_taps(float t, int taps, float weights[4]) {
    float rest = 1 - t, both = t * rest;
    weights[1] = t;
    if (taps == 4) weights[0] = -(both * rest), weights[2] = t + both * t, weights[3] = -(both * t);
}

static inline __attribute__((always_inline)) void interpolate_with(const Line *line, int taps, uint8_t *const rows[3]) {
    const int centre = taps / 2 - 1;
    for (int i = 0; i < line->count; i++) {
        float x = line->start[0] + line->step[0] * i, y = line->start[1] + line->step[1] * i, wide[4], high[4];
        int column = (int)x - (x < (int)x), row = (int)y - (y < (int)y), across[4];
        weigh_taps(x - column, taps, wide);
        weigh_taps(y - row, taps, high);
        across[centre] = 1 << WEIGHT_BITS;
        for (int tap = 0; tap < taps; tap++)
            if (tap != centre) across[centre] -= across[tap] = wide[tap] * (1 << WEIGHT_BITS);
        const uint32_t *corner = line->origin + (row - centre) * line->stride + column - centre;
        for (int c = 0; c < 3; c++) {
            int sums[4] = {0};
            for (int down = 0; down < taps; down++)
                for (int tap = 0; tap < taps; tap++)
                    sums[down] += across[tap] * (uint8_t)(corner[down * line->stride + tap] >> 8 * c);
            /* As differences from one row, so that an even area keeps its very value when it is truncated. */
            float value = sums[centre];
            for (int down = 0; down < taps; down++)
                if (down != centre) value += high[down] * (sums[down] - sums[centre]);
            rows[c][i] = clamped((int)(value * (1.0f / (1 << WEIGHT_BITS)) + line->bias));
        }
    }
}

static void interpolate(const Line *line, int taps, uint8_t *const rows[3]) {
    if (taps == 2)
        interpolate_with(line, 2, rows);
    else
        interpolate_with(line, 4, rows);
}

const Loops PORTABLE_LOOPS = {split,    join,  pack, normalise, reverse, look_up, grey,       sum,
                              extremes, blend, hue,  torch_hue, smooth,  box,     interpolate};
