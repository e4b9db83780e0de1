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

/* The two products add up to a byte over 255, rounded as a division would round it. */
LOOP void normalise(const uint8_t *bytes, const Scaling *scaling, float *restrict values, int total) {
    for (; total > 0; total -= SCALING_RUN, bytes += SCALING_RUN, values += SCALING_RUN)
        for (int i = 0; i < MIN(total, SCALING_RUN); i++)
            values[i] = (bytes[i] * 0x1.01p-8f + bytes[i] * 0x1.010102p-24f - scaling->means[i]) / scaling->spreads[i];
}

LOOP void reverse(const uint8_t *last, uint8_t *restrict to, int count) {
    for (ptrdiff_t i = 0; i < count; i++) to[i] = last[-i];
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

/* A run of pixels between RGB and its turned hue. In one loop, all this would be too much for a compiler. */
#define HSV_RUN 512
typedef struct {
    uint8_t most[HSV_RUN], spread[HSV_RUN], negative[HSV_RUN];
    float sixths[HSV_RUN]; /* The hue in sixths of a turn, from -1 to 5, rounded as Pillow rounds it. */
} Hsv;

LOOP void to_hsv(const uint8_t *r, const uint8_t *g, const uint8_t *b, Hsv *restrict hsv, int count) {
    int8_t ends[HSV_RUN], signs[HSV_RUN];
    uint8_t gaps[HSV_RUN], divisors[HSV_RUN];
    for (int i = 0; i < count; i++) {
        uint8_t red = r[i], green = g[i], blue = b[i], larger = MAX(red, green), smaller = MIN(red, green);
        uint8_t most = hsv->most[i] = MAX(larger, blue), least = MIN(smaller, blue);
        uint8_t is_red = -(red == most), is_green = -(green == most) & ~is_red, is_blue = ~(is_red | is_green);
        uint8_t next = (green & is_red) | (blue & is_green) | (red & is_blue), falls = -(next == least);
        uint8_t middle = red + green + blue - most - least;
        falls &= -(middle != least);
        signs[i] = falls | 1;
        ends[i] = (2 & is_green) + (4 & is_blue) + signs[i];
        gaps[i] = most - middle;
        hsv->spread[i] = most - least;
        hsv->negative[i] = is_red & falls & 1;
        divisors[i] = MAX(hsv->spread[i], 1);
    }
    for (int i = 0; i < count; i++) hsv->sixths[i] = ends[i] - (float)(signs[i] * gaps[i]) / divisors[i];
}

LOOP void hue(uint8_t *r, uint8_t *g, uint8_t *b, int shift, size_t total) {
    for (size_t first = 0; first < total; first += HSV_RUN) {
        int count = MIN(HSV_RUN, total - first);
        Hsv hsv;
        uint8_t hues[HSV_RUN], divisors[HSV_RUN], dips[HSV_RUN];
        float depths[HSV_RUN], tops[HSV_RUN];
        to_hsv(r + first, g + first, b + first, &hsv, count);
        for (int i = 0; i < count; i++) divisors[i] = MAX(hsv.most[i], 1);
        for (int i = 0; i < count; i++) {
            /* A hue that is one step off moves a channel by six levels, so this keeps Pillow's mix of precisions. */
            float turns = hsv.sixths[i] * (1 / 6.0) + hsv.negative[i];
            hues[i] = (int)(turns * 255.0) + shift;
            int saturation = (float)hsv.spread[i] / divisors[i] * 255.0;
            depths[i] = (float)hsv.most[i] * saturation * (1 / 65025.0f);
            tops[i] = hsv.most[i] + 0.5f;
        }
        for (int c = 0; c < 3; c++) {
            /* How far the channel lies from the most towards the least, in 255ths. */
            for (int i = 0; i < count; i++) {
                uint16_t turned = 6 * hues[i] + (5 - 2 * c) * 255, less = turned - 1530;
                int16_t rising = MIN(turned, less), falling = 1020 - rising, dip = MIN(rising, falling);
                dip = MAX(dip, 0);
                dips[i] = MIN(dip, 255);
            }
            uint8_t *restrict channel = (c == 0 ? r : c == 1 ? g : b) + first;
            for (int i = 0; i < count; i++) channel[i] = (int)(tops[i] - depths[i] * dips[i]);
        }
    }
}

LOOP void torch_hue(uint8_t *r, uint8_t *g, uint8_t *b, float shift, size_t total) {
    const int sixth = 1 << 16, turn = 6 * sixth;
    for (size_t first = 0; first < total; first += HSV_RUN) {
        int count = MIN(HSV_RUN, total - first), dips[HSV_RUN];
        Hsv hsv;
        to_hsv(r + first, g + first, b + first, &hsv, count);
        for (int c = 0; c < 3; c++) {
            for (int i = 0; i < count; i++) {
                /* Of two unsigned numbers a turn apart, the smaller is the one that has not gone below zero. */
                uint32_t turned = (int)((hsv.sixths[i] + 6 * shift) * sixth) + turn + (5 - 2 * c) * sixth;
                for (int n = 0; n < 3; n++) turned = MIN(turned, turned - turn);
                int rising = turned, falling = 4 * sixth - rising, dip = MIN(rising, falling);
                dip = MAX(dip, 0);
                dips[i] = MIN(dip, sixth);
            }
            /* torchvision goes back to bytes by multiplying with 255.999, and truncating. */
            uint8_t *restrict channel = (c == 0 ? r : c == 1 ? g : b) + first;
            for (int i = 0; i < count; i++)
                channel[i] = (int)((hsv.most[i] * sixth - hsv.spread[i] * dips[i]) * (255.999f / 255 / sixth));
        }
    }
}

/* The centre weighs 5 and its eight neighbours 1. Multiplying by 5042 and shifting divides by 13. */
LOOP void smooth(const uint8_t *from, ptrdiff_t stride, uint8_t *restrict to, size_t count) {
    const uint8_t *above = from - stride - 1, *row = from - 1, *below = from + stride - 1;
    for (size_t i = 0; i < count; i++) {
        uint16_t total = 6 + 4 * row[i + 1];
        for (int x = 0; x < 3; x++) total += above[i + x] + row[i + x] + below[i + x];
        to[i] = total * 5042u >> 16;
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
