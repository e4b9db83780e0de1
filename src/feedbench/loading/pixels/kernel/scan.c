/* Copies a scan's coded data without its stuffed zeros and markers, so that a place in it is just a bit's number. */
#include "huffman.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#define STRAY_BYTES 8
#define ZEROED_BYTES 256

/* Copies the bytes before the first 0xFF, and returns their count. It may write 64 bytes more. */
typedef size_t CopyRun(const uint8_t *from, size_t most, uint8_t *to);

static inline size_t copy_run(const uint8_t *from, size_t most, uint8_t *to) {
    const uint8_t *found = memchr(from, 0xFF, most);
    size_t count = found ? (size_t)(found - from) : most;
    memcpy(to, from, count);
    return count;
}

/* Returns where the marker after interval `stop - 1` ends, or NULL if any marker is not the one that is due. */
INLINE const uint8_t *unstuff(const Frame *frame, const uint8_t *at, int first, int stop, uint8_t *bytes,
                              uint32_t *starts, CopyRun *copy) {
    const uint8_t *end = frame->data.at + frame->data.length;
    uint8_t *out = bytes;
    *starts++ = 0;
    for (int number = first; number < stop; at += 2) {
        size_t count = copy(at, end - at, out);
        at += count;
        out += count;
        if (end - at < 2) return NULL;
        if (!at[1]) {
            *out++ = 0xFF;
            continue;
        }
        while (at[1] == 0xFF && end - at > 2) at++;
        if (at[1] != (number == frame->intervals - 1 ? END : RESTART + number % 8)) return NULL;
        *starts++ = out - bytes;
        number++;
    }
    return at;
}

typedef const uint8_t *Unstuff(const Frame *, const uint8_t *at, int first, int stop, uint8_t *bytes, uint32_t *starts);

static const uint8_t *unstuff_plainly(const Frame *frame, const uint8_t *at, int first, int stop, uint8_t *bytes,
                                      uint32_t *starts) {
    return unstuff(frame, at, first, stop, bytes, starts, copy_run);
}

#if defined(__x86_64__)
VECTOR_CODE static inline size_t copy_run_avx2(const uint8_t *from, size_t most, uint8_t *to) {
    size_t count = 0;
    for (; count + 64 <= most; count += 64) {
        uint64_t found = 0;
        for (int half = 0; half < 64; half += 32) {
            __m256i some = _mm256_loadu_si256((const __m256i *)(from + count + half));
            _mm256_storeu_si256((__m256i *)(to + count + half), some);
            found |= (uint64_t)(uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(some, _mm256_set1_epi8(-1))) << half;
        }
        if (found) return count + __builtin_ctzll(found);
    }
    return count + copy_run(from + count, most - count, to + count);
}

VECTOR_CODE static const uint8_t *unstuff_avx2(const Frame *frame, const uint8_t *at, int first, int stop,
                                               uint8_t *bytes, uint32_t *starts) {
    return unstuff(frame, at, first, stop, bytes, starts, copy_run_avx2);
}
#else
#define unstuff_avx2 unstuff_plainly
#endif

/* Where a row of MCUs starts in a `tiled` file, whose index docs/reference/pixels.md describes. */
static size_t row_start(const Frame *frame, int row) { return row ? read32(frame->tile_index.at + 4 * (row - 1)) : 0; }

static bool has_tile_index(const Frame *frame) {
    if (frame->tile_index.length != 4u * (frame->rows + 1) || frame->columns % frame->interval) return false;
    uint32_t sum = 0;
    for (int row = 0; row <= frame->rows; row++) sum += read32(frame->tile_index.at + 4 * row);
    return !sum;
}

/* Markers are numbered only up to eight, so without an index it takes all of them to know which is which. */
bool read_scan(Scratch *scratch, const Frame *frame, int top_row, int bottom_row, bool vector, Scan *scan) {
    Unstuff *copy = vector ? unstuff_avx2 : unstuff_plainly;
    uint8_t *bytes = reserve(&scratch->scan, frame->data.length + OVERRUN_BYTES);
    uint32_t *starts = reserve(&scratch->starts, (frame->intervals + 1) * sizeof(uint32_t));
    if (!bytes || !starts) return false;
    if (has_tile_index(frame) && MAX(row_start(frame, top_row), row_start(frame, bottom_row)) <= frame->data.length) {
        int in_row = frame->columns / frame->interval;
        const uint8_t *from = frame->data.at + row_start(frame, top_row);
        *scan = (Scan){bytes, starts, top_row * in_row};
        if (copy(frame, from, scan->first, bottom_row * in_row, bytes, starts) ==
            frame->data.at + row_start(frame, bottom_row))
            return true;
    }
    *scan = (Scan){bytes, starts, 0};
    return copy(frame, frame->data.at, 0, frame->intervals, bytes, starts);
}

/* Cameras and editors leave a few bytes, a filling or some text. Anything else is coded data that damage has put out of
 * step. pictures/jpeg_damage.py has the same rule, and the next. */
bool is_padding(const uint8_t *at, size_t length) {
    if (length <= STRAY_BYTES) return true;
    bool alike = true, text = true;
    for (size_t n = 0; n < length; n++) {
        alike &= at[n] == at[0];
        text &= at[n] < 0x80;
    }
    return alike || text;
}

/* A lost sector reads as zeros, after which a decoder may fall back into step. As code, zeros are flat blocks only
 * where the end of a block has the shortest code. */
bool has_zeroed_run(const Frame *frame) {
    const uint8_t *data = frame->data.at, *end = data + frame->data.length, *first, *after;
    if (!frame->components[0].codes[AC][16]) return false;
    for (size_t at = 0; at < frame->data.length; at += ZEROED_BYTES) {
        if (data[at]) continue;
        for (first = data + at; first > data && !first[-1];) first--;
        for (after = data + at; after < end && !*after;) after++;
        if (after - first >= ZEROED_BYTES && after < end && *after != 0xFF) {
            /* What follows the picture's end is not the picture's. */
            for (; data < first; data++)
                if (data[0] == 0xFF && data[1] == END) return false;
            return true;
        }
        at = (after - data) / ZEROED_BYTES * ZEROED_BYTES;
    }
    return false;
}
