/* The inner loops of the operations in AVX2: the plain ones compiled again, and by hand those that gain from it.
 * All give the same bytes as loops.c. */
#include "loops.h"

#ifdef __x86_64__
#include <immintrin.h>

#define LOOP static __attribute__((target("avx2")))
#define INLINE LOOP inline __attribute__((always_inline))
#define LOAD(at) _mm256_loadu_si256((const __m256i *)(at))
#define STORE(at, value) _mm256_storeu_si256((__m256i *)(at), value)
#include "loops_plain.h"

/* A shuffle looks up among 16 entries, and gives 0 for a negative index. Taking 16 from the index each time, a byte of
 * the lower half meets the rows of the table up to its own. Each row is stored as its difference from the one before,
 * so those add up to its entry. The upper half goes the same way with its top bit flipped. */
LOOP void look_up(const uint8_t table[256], uint8_t *bytes, size_t count) {
    __m256i changes[16], before = _mm256_setzero_si256();
    for (int row = 0; row < 16; row++) {
        __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + row));
        changes[row] = row % 8 ? _mm256_xor_si256(entries, before) : entries;
        before = entries;
    }
    for (size_t i = 0; i < count; i += 32) {
        __m256i values = LOAD(bytes + i), index = _mm256_and_si256(values, _mm256_set1_epi8(127));
        __m256i lower = _mm256_setzero_si256(), upper = lower;
        for (int row = 0; row < 8; row++, index = _mm256_sub_epi8(index, _mm256_set1_epi8(16))) {
            lower = _mm256_xor_si256(lower, _mm256_shuffle_epi8(changes[row], index));
            upper = _mm256_xor_si256(upper, _mm256_shuffle_epi8(changes[8 + row], index));
        }
        STORE(bytes + i, _mm256_blendv_epi8(lower, upper, values));
    }
}

/* Each weight has 24 bits, and is multiplied in two parts of 12, with both sums in one instruction. */
INLINE void box_with(const uint8_t *from, ptrdiff_t step, int radius, uint32_t inner, uint32_t outer, uint8_t *to,
                     size_t count) {
    const __m256i upper = _mm256_set1_epi32(inner >> 12 | outer >> 12 << 16), zero = _mm256_setzero_si256();
    const __m256i lower = _mm256_set1_epi32((inner & 4095) | (outer & 4095) << 16), ones = _mm256_set1_epi8(1);
    for (size_t i = 0; i < count; i += 32) {
        __m256i near[2], far[2], centre = LOAD(from + i), halves[2];
        near[0] = _mm256_unpacklo_epi8(centre, zero);
        near[1] = _mm256_unpackhi_epi8(centre, zero);
        for (int tap = 1; tap <= radius + 1; tap++) {
            __m256i before = LOAD(from + i - tap * step), after = LOAD(from + i + tap * step);
            far[0] = _mm256_maddubs_epi16(_mm256_unpacklo_epi8(before, after), ones);
            far[1] = _mm256_maddubs_epi16(_mm256_unpackhi_epi8(before, after), ones);
            for (int half = 0; tap <= radius && half < 2; half++) near[half] = _mm256_add_epi16(near[half], far[half]);
        }
        for (int half = 0; half < 2; half++) {
            __m256i sums[2] = {_mm256_unpacklo_epi16(near[half], far[half]),
                               _mm256_unpackhi_epi16(near[half], far[half])};
            for (int v = 0; v < 2; v++) {
                __m256i carried = _mm256_srli_epi32(_mm256_madd_epi16(sums[v], lower), 12);
                sums[v] = _mm256_srli_epi32(_mm256_add_epi32(_mm256_madd_epi16(sums[v], upper), carried), 11);
            }
            halves[half] = _mm256_avg_epu16(_mm256_packs_epi32(sums[0], sums[1]), zero);
        }
        STORE(to + i, _mm256_packus_epi16(halves[0], halves[1]));
    }
}

LOOP void quick_box(const uint8_t *from, ptrdiff_t step, int radius, uint32_t inner, uint32_t outer, uint8_t *to,
                    size_t count) {
    if (radius == 0)
        box_with(from, step, 0, inner, outer, to, count);
    else if (radius > 0 && radius < 64) /* Beyond that, a sum outgrows 15 bits. */
        box_with(from, step, radius, inner, outer, to, count);
    else
        box(from, step, radius, inner, outer, to, count);
}

INLINE void weigh_taps(__m256 t, int taps, __m256 weights[4]) {
    __m256 rest = 1 - t, both = t * rest;
    weights[1] = t;
    if (taps == 4) weights[0] = -(both * rest), weights[2] = t + both * t, weights[3] = -(both * t);
}

INLINE __m128 two_pairs(const uint32_t *from, const int32_t *offsets) {
    return _mm_loadh_pi(_mm_castsi128_ps(_mm_loadu_si64(from + offsets[0])), (const __m64 *)(from + offsets[1]));
}

/* For eight places, adds the pixel there and the next one, each times its half of `weights`, to each channel's sum. */
INLINE void add_pairs(const uint32_t *from, const int32_t offsets[8], __m256i weights, __m256i sums[3]) {
    __m256 first = _mm256_setr_m128(two_pairs(from, offsets), two_pairs(from, offsets + 4));
    __m256 second = _mm256_setr_m128(two_pairs(from, offsets + 2), two_pairs(from, offsets + 6));
    __m256i left = _mm256_castps_si256(_mm256_shuffle_ps(first, second, 0x88));
    __m256i right = _mm256_castps_si256(_mm256_shuffle_ps(first, second, 0xDD));
    __m256i red_green = _mm256_blend_epi16(left, _mm256_slli_epi32(right, 16), 0xAA);
    __m256i pairs[3] = {_mm256_and_si256(red_green, _mm256_set1_epi16(255)), _mm256_srli_epi16(red_green, 8),
                        _mm256_blend_epi16(_mm256_srli_epi32(left, 16), right, 0xAA)};
    for (int c = 0; c < 3; c++) sums[c] = _mm256_add_epi32(sums[c], _mm256_madd_epi16(pairs[c], weights));
}

INLINE void interpolate_with(Line line, int taps, uint8_t *r, uint8_t *g, uint8_t *b) {
    const int centre = taps / 2 - 1;
    for (int i = 0; i < line.count; i += 8) {
        /* Lanes beyond the end repeat the last pixel. */
        __m256 number =
            _mm256_min_ps(_mm256_setr_ps(0, 1, 2, 3, 4, 5, 6, 7) + (float)i, _mm256_set1_ps(line.count - 1));
        __m256 x = line.start[0] + line.step[0] * number, y = line.start[1] + line.step[1] * number, wide[4], high[4];
        __m256 column = _mm256_floor_ps(x), row = _mm256_floor_ps(y);
        weigh_taps(x - column, taps, wide);
        weigh_taps(y - row, taps, high);
        __m256i across[4], sums[4][3] = {0}, values[3];
        across[centre] = _mm256_set1_epi32(1 << WEIGHT_BITS);
        for (int tap = 0; tap < taps; tap++) {
            if (tap == centre) continue;
            across[tap] = _mm256_cvttps_epi32(wide[tap] * (float)(1 << WEIGHT_BITS));
            across[centre] = _mm256_sub_epi32(across[centre], across[tap]);
        }
        int32_t offsets[8];
        STORE(offsets, _mm256_add_epi32(_mm256_mullo_epi32(_mm256_cvttps_epi32(row), _mm256_set1_epi32(line.stride)),
                                        _mm256_cvttps_epi32(column)));
        /* Eight loads are cheaper than taking the lanes out one by one, which the compiler would do. */
        __asm__("" : "+m"(offsets));
#pragma GCC unroll 2
        for (int tap = 0; tap < taps; tap += 2) {
            __m256i weights = _mm256_blend_epi16(across[tap], _mm256_slli_epi32(across[tap + 1], 16), 0xAA);
#pragma GCC unroll 4
            for (int down = 0; down < taps; down++)
                add_pairs(line.origin + (down - centre) * line.stride + tap - centre, offsets, weights, sums[down]);
        }
        for (int c = 0; c < 3; c++) {
            __m256 value = _mm256_cvtepi32_ps(sums[centre][c]);
            for (int down = 0; down < taps; down++)
                if (down != centre)
                    value += high[down] * _mm256_cvtepi32_ps(_mm256_sub_epi32(sums[down][c], sums[centre][c]));
            values[c] = _mm256_cvttps_epi32(value * (1.0f / (1 << WEIGHT_BITS)) + line.bias);
        }
        __m256i bytes =
            _mm256_packus_epi16(_mm256_packs_epi32(values[0], values[1]), _mm256_packs_epi32(values[2], values[2]));
        bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        _mm_storeu_si64(r + i, _mm256_castsi256_si128(bytes));
        _mm_storeu_si64(g + i, _mm_srli_si128(_mm256_castsi256_si128(bytes), 8));
        _mm_storeu_si64(b + i, _mm256_extracti128_si256(bytes, 1));
    }
}

LOOP void interpolate(const Line *line, int taps, uint8_t *const rows[3]) {
    if (taps == 2)
        interpolate_with(*line, 2, rows[0], rows[1], rows[2]);
    else
        interpolate_with(*line, 4, rows[0], rows[1], rows[2]);
}

const Loops *avx2_loops(void) {
    static const Loops loops = {split,    join,  pack, normalise, reverse, look_up,   grey,       sum,
                                extremes, blend, hue,  torch_hue, smooth,  quick_box, interpolate};
    return __builtin_cpu_supports("avx2") ? &loops : NULL;
}
#else
const Loops *avx2_loops(void) { return NULL; }
#endif
