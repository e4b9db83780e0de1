/* The loops that compilers turn into good vector code. loops.c and loops_avx2.c each compile them, and define LOOP.
 * They are without branches for that reason. The arithmetic is Pillow's, as its libImaging has it. */
#include "loops.h"
#include "rows.h"

LOOP void split(const uint8_t *restrict rgb, uint8_t *restrict r, uint8_t *restrict g, uint8_t *restrict b, int count) {
    for (ptrdiff_t i = 0; i < count; i++) {
        r[i] = rgb[3 * i];
        g[i] = rgb[3 * i + 1];
        b[i] = rgb[3 * i + 2];
    }
}

LOOP void join(const uint8_t *r, const uint8_t *g, const uint8_t *b, uint8_t *restrict rgb, int count) {
    for (ptrdiff_t i = 0; i < count; i++) {
        rgb[3 * i] = r[i];
        rgb[3 * i + 1] = g[i];
        rgb[3 * i + 2] = b[i];
    }
}

LOOP void pack(const uint8_t *r, const uint8_t *g, const uint8_t *b, uint32_t *restrict packed, int count) {
    for (int i = 0; i < count; i++) packed[i] = (uint16_t)(r[i] | g[i] << 8) | b[i] << 16;
}

LOOP void grey(const uint8_t *r, const uint8_t *g, const uint8_t *b, uint8_t *restrict target, size_t count) {
    /* Pillow's weights are 19595, 38470 and 7471. Their upper and lower bytes are summed apart, to stay in 16 bits. */
    for (size_t i = 0; i < count; i++) {
        uint16_t upper = 76 * r[i] + 150 * g[i] + 29 * b[i] + 128, lower = 139 * r[i] + 70 * g[i] + 47 * b[i];
        target[i] = (uint16_t)(upper + (lower >> 8)) >> 8;
    }
}

LOOP uint32_t sum(const uint8_t *bytes, int count) {
    uint32_t total = 0;
    for (int i = 0; i < count; i++) total += bytes[i];
    return total;
}

LOOP void extremes(const uint8_t *bytes, int count, uint8_t range[2]) {
    uint8_t least = range[0], most = range[1];
    for (int i = 0; i < count; i++) {
        least = MIN(least, bytes[i]);
        most = MAX(most, bytes[i]);
    }
    range[0] = least;
    range[1] = most;
}

LOOP void blend(const uint8_t *base, float factor, uint8_t *restrict bytes, size_t count) {
    for (size_t i = 0; i < count; i++) bytes[i] = clamped((int)(base[i] + factor * (bytes[i] - base[i])));
}

/* The hue in sixths of a turn, from -1 to 5, rounded as Pillow rounds it. */
static inline __attribute__((always_inline)) float sixths_of(int r, int g, int b, int most, int least) {
    int first = r == most ? g : g == most ? b : r, second = r == most ? b : g == most ? r : g;
    int base = r == most ? 0 : g == most ? 2 : 4, sign = first >= second ? 1 : -1;
    return (base + sign) - (float)(sign * (most - MAX(first, second))) / MAX(most - least, 1);
}

/* How far a channel lies from the most towards the least, in 255ths. `hue` is six times Pillow's, plus the channel's
 * offset. */
static inline __attribute__((always_inline)) int dip(int hue) {
    hue -= hue >= 1530 ? 1530 : 0;
    return clamped(MIN(hue, 1020 - hue));
}

LOOP void hue(uint8_t *restrict r, uint8_t *restrict g, uint8_t *restrict b, int shift, size_t count) {
    for (size_t i = 0; i < count; i++) {
        int most = MAX(MAX(r[i], g[i]), b[i]), least = MIN(MIN(r[i], g[i]), b[i]);
        float sixths = sixths_of(r[i], g[i], b[i], most, least);
        /* A hue that is one step off moves a channel by six levels, so this keeps Pillow's mix of float and double. */
        float turns = sixths * (1 / 6.0) + (r[i] == most && g[i] < b[i]);
        int turned = 6 * (((int)(turns * 255.0) + shift) & 255);
        int saturation = (float)(most - least) / MAX(most, 1) * 255.0;
        float depth = most * saturation * (1 / 65025.0f), top = most + 0.5f;
        r[i] = (int)(top - depth * dip(turned + 5 * 255));
        g[i] = (int)(top - depth * dip(turned + 3 * 255));
        b[i] = (int)(top - depth * dip(turned + 255));
    }
}

/* As `dip`, in 65536ths of a sixth of a turn. */
static inline __attribute__((always_inline)) int fine_dip(int hue) {
    hue -= hue >= 6 << 16 ? 6 << 16 : 0;
    return MIN(MAX(MIN(hue, (4 << 16) - hue), 0), 1 << 16);
}

LOOP void torch_hue(uint8_t *restrict r, uint8_t *restrict g, uint8_t *restrict b, float shift, size_t count) {
    for (size_t i = 0; i < count; i++) {
        int most = MAX(MAX(r[i], g[i]), b[i]), least = MIN(MIN(r[i], g[i]), b[i]);
        int turned = (sixths_of(r[i], g[i], b[i], most, least) + 6 * shift) * 65536;
        turned += turned < 0 ? 6 << 16 : 0;
        turned -= turned >= 6 << 16 ? 6 << 16 : 0;
        /* torchvision goes back to bytes by multiplying with 255.999, and truncating. */
        const float stretch = 255.999f / 255 / 65536;
        r[i] = (int)(((most << 16) - (most - least) * fine_dip(turned + (5 << 16))) * stretch);
        g[i] = (int)(((most << 16) - (most - least) * fine_dip(turned + (3 << 16))) * stretch);
        b[i] = (int)(((most << 16) - (most - least) * fine_dip(turned + (1 << 16))) * stretch);
    }
}

/* The centre weighs 5 and its eight neighbours 1. Multiplying by 5042 and shifting divides by 13. */
LOOP void smooth(const uint8_t *from, ptrdiff_t stride, uint8_t *restrict to, size_t count) {
    for (const uint8_t *at = from; at < from + count; at++) {
        uint16_t total = 6 + at[-1] + 5 * at[0] + at[1];
        for (int x = -1; x <= 1; x++) total += at[x - stride] + at[x + stride];
        to[at - from] = total * 5042u >> 16;
    }
}

/* (inner * near + outer * far + 2^23) >> 24, where `near` is the sum of the taps within the radius, and `far` of the
 * two just beyond it. */
LOOP void box(const uint8_t *from, ptrdiff_t step, int radius, uint32_t inner, uint32_t outer, uint8_t *restrict to,
              size_t count) {
    for (size_t first = 0; first < count; first += 32, from += 32) {
        uint32_t near[32] = {0};
        for (int tap = -radius; tap <= radius; tap++)
            for (int i = 0; i < 32; i++) near[i] += from[tap * step + i];
        const uint8_t *before = from - (radius + 1) * step, *after = from + (radius + 1) * step;
        for (int i = 0; i < 32; i++)
            to[first + i] = (inner * near[i] + outer * (before[i] + after[i]) + (1 << 23)) >> 24;
    }
}
