/* The inner loops in AVX2, 32 bytes of output at a time. Two taps are multiplied and added in one instruction. */
#include "rows.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 static __attribute__((target("avx2")))
#define INLINE AVX2 inline __attribute__((always_inline))
#define LOAD(at) _mm256_loadu_si256((const __m256i *)(at))
#define STORE(at, value) _mm256_storeu_si256((__m256i *)(at), value)
#define HALF _mm256_set1_epi32(1 << (WEIGHT_BITS - 1))
/* Rows that share one loading of the weights. They fit in the first cache, where the next are fetched meanwhile. */
#define BAND 8

INLINE __m256i to_bytes(const __m256i sums[4]) {
    __m256i low = _mm256_packs_epi32(_mm256_srai_epi32(sums[0], WEIGHT_BITS), _mm256_srai_epi32(sums[1], WEIGHT_BITS));
    __m256i high = _mm256_packs_epi32(_mm256_srai_epi32(sums[2], WEIGHT_BITS), _mm256_srai_epi32(sums[3], WEIGHT_BITS));
    return _mm256_packus_epi16(low, high);
}

/* Where 32 output bytes come from. Vector v holds outputs 4v to 4v + 3 and, in its upper half, those 16 further on,
 * which is the order that packing undoes. Each half picks its taps out of 16 bytes from `bases`, if they fit in. */
typedef struct {
    int32_t starts[4][8], picks[4][8], bases[4][2];
    int32_t weights[][4][8]; /* For each pair of taps. */
} Group;

INLINE void across_band(const Group *restrict group, int pairs, bool near, int step, const uint8_t *row,
                        size_t row_stride, int count, uint8_t *restrict target, size_t stride) {
    const __m256i far_picks =
        _mm256_add_epi32(_mm256_set1_epi32(0x80008000 | step << 16),
                         _mm256_broadcastsi128_si256(_mm_setr_epi32(0, 0x40004, 0x80008, 0xC000C)));
    for (int y = 0; y < count; y++, row += row_stride, target += stride) {
        __m256i sums[4] = {HALF, HALF, HALF, HALF};
        for (int pair = 0; pair < pairs; pair++) {
            const uint8_t *from = row + 2 * pair * step;
            for (int v = 0; v < 4; v++) {
                __m256i bytes = near ? _mm256_loadu2_m128i((const __m128i *)(from + group->bases[v][1]),
                                                           (const __m128i *)(from + group->bases[v][0]))
                                     : _mm256_i32gather_epi32((const int *)from, LOAD(group->starts[v]), 1);
                __m256i taps = _mm256_shuffle_epi8(bytes, near ? LOAD(group->picks[v]) : far_picks);
                sums[v] = _mm256_add_epi32(sums[v], _mm256_madd_epi16(taps, LOAD(group->weights[pair][v])));
            }
        }
        STORE(target, to_bytes(sums));
    }
}

/* Fills a group for the output bytes from `first` on. Returns whether each half's taps lie within 16 bytes. */
INLINE bool plan_group(Group *group, const Axis *axis, int step, int first) {
    bool near = true;
    for (int quad = 0; quad < 8; quad++) {
        int v = quad % 4, half = quad / 4, *starts = group->starts[v] + 4 * half;
        for (int k = 0; k < 4; k++) {
            unsigned byte = MIN(first + 4 * quad + k, axis->size * step - 1), pixel = byte / step;
            starts[k] = axis->starts[pixel] * step + byte % step;
            for (int pair = 0; pair < axis->taps / 2; pair++)
                memcpy(&group->weights[pair][v][4 * half + k], axis->weights + (size_t)pixel * axis->taps + 2 * pair,
                       4);
        }
        int base = group->bases[v][half] = MIN(MIN(starts[0], starts[1]), MIN(starts[2], starts[3]));
        for (int k = 0; k < 4; k++) {
            uint32_t pick = starts[k] - base;
            near &= pick + step < 16;
            group->picks[v][4 * half + k] = 0x80008000 | pick | (pick + step) << 16;
        }
    }
    return near;
}

AVX2 bool across(Scratch *scratch, const Axis *axis, Rows rows, uint8_t *target, size_t stride) {
    int step = rows.channels, pairs = axis->taps / 2, groups = DIVIDE_UP(axis->size * step, 32);
    size_t group_bytes = sizeof(Group) + pairs * sizeof(int32_t[4][8]);
    uint8_t *plan = reserve(&scratch->lanes, groups * group_bytes);
    if (!plan) return false;
    bool near = true;
    for (int g = 0; g < groups; g++) {
        Group *group = (Group *)(plan + g * group_bytes);
        near &= step == 3 ? plan_group(group, axis, 3, 32 * g) : plan_group(group, axis, 1, 32 * g);
    }
    /* A load goes beyond the taps that it needs, so the last rows of a file may have to be left to the plain code. */
    size_t reach = (size_t)(MAX(axis->starts[0], axis->starts[axis->size - 1]) + 1 + axis->taps) * step + 16;
    size_t room = rows.end - rows.bytes;
    int safe = room < reach ? 0 : MIN((size_t)rows.count, (room - reach) / rows.stride + 1);
    for (int y = 0; y < safe; y += BAND) {
        const uint8_t *row = rows.bytes + y * rows.stride;
        int count = MIN(BAND, safe - y);
        for (int g = 0; g < groups; g++) {
            const Group *group = (const Group *)(plan + g * group_bytes);
            uint8_t *to = target + y * stride + 32 * g;
            for (int ahead = 2 * BAND; ahead < MIN(3 * BAND, safe - y); ahead++)
                __builtin_prefetch(row + ahead * rows.stride + group->bases[0][0]);
            /* A constant number of pairs lets the compiler keep the weights in registers. */
            if (near && pairs == 1)
                across_band(group, 1, true, step, row, rows.stride, count, to, stride);
            else if (near && pairs == 2)
                across_band(group, 2, true, step, row, rows.stride, count, to, stride);
            else if (near && pairs == 3)
                across_band(group, 3, true, step, row, rows.stride, count, to, stride);
            else if (near)
                across_band(group, pairs, true, step, row, rows.stride, count, to, stride);
            else
                across_band(group, pairs, false, step, row, rows.stride, count, to, stride);
        }
    }
    rows.count -= safe;
    if (rows.count) rows.bytes += safe * rows.stride;
    return PORTABLE.across(scratch, axis, rows, target + safe * stride, stride);
}

INLINE void down_row(const int16_t *restrict weights, int pairs, const uint8_t *from, size_t stride,
                     uint8_t *restrict target, int length) {
    const __m256i zero = _mm256_setzero_si256();
    for (int next = 0; next < length; next += 32) {
        /* The last vector overlaps the one before, so that nothing is written beyond the row. */
        int x = MIN(next, length - 32);
        __m256i sums[4] = {HALF, HALF, HALF, HALF};
        for (int pair = 0; pair < pairs; pair++) {
            __m256i both = _mm256_broadcastd_epi32(_mm_loadu_si32(weights + 2 * pair));
            __m256i upper = LOAD(from + 2 * pair * stride + x), lower = LOAD(from + (2 * pair + 1) * stride + x);
            __m256i halves[2] = {_mm256_unpacklo_epi8(upper, lower), _mm256_unpackhi_epi8(upper, lower)};
            for (int v = 0; v < 4; v++) {
                __m256i taps =
                    v % 2 ? _mm256_unpackhi_epi8(halves[v / 2], zero) : _mm256_unpacklo_epi8(halves[v / 2], zero);
                sums[v] = _mm256_add_epi32(sums[v], _mm256_madd_epi16(taps, both));
            }
        }
        STORE(target + x, to_bytes(sums));
    }
}

/* Two weights add up to one, so the sum is upper + second * (lower - upper), which fits in 16 bits. */
INLINE void blend_row(int second, const uint8_t *from, size_t stride, uint8_t *restrict target, int length) {
    const __m256i share = _mm256_set1_epi16(second), twice_the_rise = _mm256_set1_epi16(0x02FE);
    for (int next = 0; next < length; next += 32) {
        int x = MIN(next, length - 32);
        __m256i upper = LOAD(from + x), lower = LOAD(from + stride + x);
        __m256i halves[2] = {_mm256_unpacklo_epi8(upper, lower), _mm256_unpackhi_epi8(upper, lower)};
        for (int half = 0; half < 2; half++) {
            __m256i change = _mm256_mulhrs_epi16(_mm256_maddubs_epi16(halves[half], twice_the_rise), share);
            halves[half] = _mm256_add_epi16(_mm256_and_si256(halves[half], _mm256_set1_epi16(0xFF)), change);
        }
        STORE(target + x, _mm256_packus_epi16(halves[0], halves[1]));
    }
}

AVX2 void down(const Axis *axis, int number, const uint8_t *rows, size_t stride, uint8_t *target, int length) {
    const int16_t *weights = axis->weights + (size_t)number * axis->taps;
    const uint8_t *from = rows + axis->starts[number] * stride;
    int pairs = DIVIDE_UP(axis->counts[number], 2);
    if (length < 32)
        PORTABLE.down(axis, number, rows, stride, target, length);
    else if (pairs == 1)
        blend_row(weights[1], from, stride, target, length);
    else if (pairs == 2)
        down_row(weights, 2, from, stride, target, length);
    else
        down_row(weights, pairs, from, stride, target, length);
}

INLINE __m256i widened(__m256i bytes, int half) {
    return half ? _mm256_unpackhi_epi8(bytes, _mm256_setzero_si256())
                : _mm256_unpacklo_epi8(bytes, _mm256_setzero_si256());
}

INLINE __m256i centred(__m256i bytes, int half) {
    return _mm256_slli_epi16(_mm256_sub_epi16(widened(bytes, half), _mm256_set1_epi16(128)), 2);
}

INLINE __m256i plus_share(__m256i sum, __m256i colour, int factor) {
    return _mm256_add_epi16(sum, _mm256_mulhrs_epi16(colour, _mm256_set1_epi16(factor)));
}

INLINE void convert(const uint8_t *luma, const uint8_t *blue, const uint8_t *red, __m256i rgb[3]) {
    __m256i wide[3][2];
    for (int half = 0; half < 2; half++) {
        __m256i y = widened(LOAD(luma), half), cb = centred(LOAD(blue), half), cr = centred(LOAD(red), half);
        wide[0][half] = plus_share(y, cr, RED_CR);
        wide[1][half] = plus_share(plus_share(y, cb, GREEN_CB), cr, GREEN_CR);
        wide[2][half] = plus_share(y, cb, BLUE_CB);
    }
    for (int c = 0; c < 3; c++) rgb[c] = _mm256_packus_epi16(wide[c][0], wide[c][1]);
}

AVX2 void to_planes(const uint8_t *luma, const uint8_t *blue, const uint8_t *red, uint8_t *const rows[3], int width) {
    for (int x = 0; x < width; x += 32) {
        __m256i rgb[3];
        convert(luma + x, blue + x, red + x, rgb);
        for (int c = 0; c < 3; c++) STORE(rows[c] + x, rgb[c]);
    }
}

/* Of 48 interleaved bytes, byte i of third t is channel (16t + i) % 3 of pixel (16t + i) / 3. */
#define PICK(t, c, i) ((16 * (t) + (i)) % 3 == (c) ? (16 * (t) + (i)) / 3 : -1)
#define PICK4(t, c, i) PICK(t, c, i), PICK(t, c, i + 1), PICK(t, c, i + 2), PICK(t, c, i + 3)
#define PICK16(t, c) PICK4(t, c, 0), PICK4(t, c, 4), PICK4(t, c, 8), PICK4(t, c, 12)
#define PICKED(t, c) _mm256_shuffle_epi8(rgb[c], _mm256_setr_epi8(PICK16(t, c), PICK16(t, c)))
#define THIRD(t) _mm256_or_si256(_mm256_or_si256(PICKED(t, 0), PICKED(t, 1)), PICKED(t, 2))

AVX2 void to_rgb(const uint8_t *luma, const uint8_t *blue, const uint8_t *red, uint8_t *target, int width) {
    if (width < 32) {
        PORTABLE.to_rgb(luma, blue, red, target, width);
        return;
    }
    for (int next = 0; next < width; next += 32) {
        int x = MIN(next, width - 32);
        __m256i rgb[3];
        convert(luma + x, blue + x, red + x, rgb);
        __m256i first = THIRD(0), second = THIRD(1), third = THIRD(2);
        STORE(target + 3 * x, _mm256_permute2x128_si256(first, second, 0x20));
        STORE(target + 3 * x + 32, _mm256_blend_epi32(third, first, 0xF0));
        STORE(target + 3 * x + 64, _mm256_permute2x128_si256(second, third, 0x31));
    }
}

const RowCode *avx2_code(void) {
    static const RowCode code = {across, down, to_rgb, to_planes};
    return __builtin_cpu_supports("avx2") ? &code : NULL;
}
#else
const RowCode *avx2_code(void) { return NULL; }
#endif
