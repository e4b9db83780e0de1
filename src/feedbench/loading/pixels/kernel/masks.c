/* Decodes a part of a stored mask, whose format ../masks.py gives. Nothing in it is trusted. */
#include "kernel.h"

static const char SIGNATURE[] = "fbmask";
#define VERSION 1
#define HEADER_BYTES 20
#define DAMAGED "its mask is damaged"

static size_t number_at(const uint8_t *at) { return at[0] | at[1] << 8 | at[2] << 16 | (uint32_t)at[3] << 24; }

/* Writes the pixels from `left` up to `right`. False unless the runs make a row of `width`. */
static bool decode_runs(const uint8_t *run, const uint8_t *end, int depth, int64_t width, int left, int right,
                        uint8_t *to) {
    int64_t x = 0;
    for (; end - run > depth; x += *run, run += 1 + depth) {
        int64_t first = MAX(x, left) - left, stop = MIN(x + *run, right) - left;
        if (depth == 1 && first < stop) memset(to + first, run[1], stop - first);
        for (int64_t i = first; depth == 2 && i < stop; i++) memcpy(to + 2 * i, run + 1, 2);
    }
    return run == end && x == width;
}

Problem decode_mask(Scratch *scratch, const uint8_t *content, size_t length, const Sample *stored, Region wanted,
                    Picture *out) {
    if (length < HEADER_BYTES || memcmp(content, SIGNATURE, sizeof SIGNATURE)) return DAMAGED;
    if (content[7] != VERSION) return "its mask was written by a later feedbench; upgrade to read it";
    size_t width = number_at(content + 8), height = number_at(content + 12), depth = number_at(content + 16);
    if (width != (size_t)stored->width || height != (size_t)stored->height)
        return "its mask has another size than it has";
    if (depth < 1 || depth > 2 || length - HEADER_BYTES < 4 * height) return DAMAGED;
    const uint8_t *ends = content + HEADER_BYTES, *data = ends + 4 * height;
    size_t room = content + length - data, stride = depth * (wanted.right - wanted.left);
    size_t bytes = stride * (wanted.bottom - wanted.top);
    if (number_at(data - 4) != room) return DAMAGED;
    uint8_t *decoded = reserve(&scratch->decoded, bytes), *to = decoded;
    if (!decoded) return NO_MEMORY;
    for (size_t y = wanted.top; y < (size_t)wanted.bottom; y++, to += stride) {
        size_t start = y ? number_at(ends + 4 * (y - 1)) : 0, stop = number_at(ends + 4 * y);
        if (start > stop || stop > room) return DAMAGED;
        if (stop - start == depth * width)
            memcpy(to, data + start + depth * wanted.left, stride);
        else if (!decode_runs(data + start, data + stop, depth, width, wanted.left, wanted.right, to))
            return DAMAGED;
    }
    out->planes[0] = (Plane){decoded, decoded + bytes, stride, depth, wanted, 1, 1};
    out->count = 1;
    return NULL;
}
