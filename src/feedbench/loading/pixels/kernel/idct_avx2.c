/* The inverse DCT with AVX2. A vector holds two coefficients for each of eight lines, which one instruction multiplies
 * by their weights and adds. Blocks must be aligned to 32 bytes. */
#include "idct.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define PAIR(weights, at) _mm256_set1_epi32((uint32_t)(weights)[(at) + 1] << 16 | (uint16_t)(weights)[at])
#define SHUFFLE_32(a, b, order) \
    _mm256_castps_si256(_mm256_shuffle_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), order))

/* From the pairs (0, 4), (2, 6), (1, 3) and (5, 7) to `side` vectors of 32-bit samples. */
VECTOR_CODE INLINE void transform(int side, const __m256i in[4], int rounding, int shift, __m256i out[8]) {
#pragma GCC unroll 4
    for (int n = 0; n < side / 2; n++) {
        /* The even sums are symmetric again, so half of them come from the products of the others. */
        int mirrored = MIN(n, side / 2 - 1 - n);
        const int *weights = WEIGHTS(side)[n], *shared = WEIGHTS(side)[mirrored];
        __m256i even = _mm256_madd_epi16(in[0], PAIR(shared, 0)), base = _mm256_set1_epi32(rounding);
        /* The weight 32768 has become its own negative. */
        even = side == 2 ? _mm256_sub_epi32(base, even) : _mm256_add_epi32(base, even);
        __m256i more = side == 2 ? _mm256_setzero_si256() : _mm256_madd_epi16(in[1], PAIR(shared, 2));
        even = n == mirrored ? _mm256_add_epi32(even, more) : _mm256_sub_epi32(even, more);
        __m256i odd =
            _mm256_add_epi32(_mm256_madd_epi16(in[2], PAIR(weights, 4)), _mm256_madd_epi16(in[3], PAIR(weights, 6)));
        out[n] = _mm256_srai_epi32(_mm256_add_epi32(even, odd), shift);
        out[side - 1 - n] = _mm256_srai_epi32(_mm256_sub_epi32(even, odd), shift);
    }
}

/* Four rows, with their columns in the order 0 4 2 6 | 1 3 5 7, become
 *     firsts:  (0, 4) of each row | (1, 3) of each row
 *     seconds: (2, 6) of each row | (5, 7) of each row */
VECTOR_CODE INLINE void pair_up(const __m256i rows[4], __m256i *firsts, __m256i *seconds) {
    __m256i upper = _mm256_packs_epi32(rows[0], rows[1]), lower = _mm256_packs_epi32(rows[2], rows[3]);
    *firsts = SHUFFLE_32(upper, lower, _MM_SHUFFLE(2, 0, 2, 0));
    *seconds = SHUFFLE_32(upper, lower, _MM_SHUFFLE(3, 1, 3, 1));
}

/* Four columns become bytes, row by row: rows 0 to 3 | rows 4 to 7. */
VECTOR_CODE INLINE __m256i to_rows(const __m256i columns[4]) {
    __m256i bytes =
        _mm256_packus_epi16(_mm256_packs_epi32(columns[0], columns[1]), _mm256_packs_epi32(columns[2], columns[3]));
    __m128i across = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    return _mm256_shuffle_epi8(bytes, _mm256_set_m128i(across, across));
}

VECTOR_CODE INLINE void store_two(__m128i rows, uint8_t *target, size_t stride) {
    _mm_storel_epi64((__m128i *)target, rows);
    _mm_storeh_pi((__m64 *)(target + stride), _mm_castsi128_ps(rows));
}

VECTOR_CODE INLINE void invert(int side, int16_t *block, int16_t dc, const int16_t *steps, uint8_t *target,
                               size_t stride) {
    __m256i in[4], out[8] = {0}, halves[4], *coefficients = (__m256i *)block;
#pragma GCC unroll 4
    for (int n = 0; n < 4; n++) {
        in[n] = n ? coefficients[n]
                  : _mm256_or_si256(coefficients[0], _mm256_setr_epi32((uint16_t)dc, 0, 0, 0, 0, 0, 0, 0));
        in[n] = _mm256_mullo_epi16(in[n], ((const __m256i *)steps)[n]);
        *(volatile __m256i *)&coefficients[n] = _mm256_setzero_si256(); /* A plain store would become a slow memset. */
    }
    transform(side, in, COLUMN_ROUNDING(side), COLUMN_SHIFT(side), out);
    pair_up(out, &halves[0], &halves[1]);
    pair_up(out + 4, &halves[2], &halves[3]);
    for (int n = 0; n < 2; n++) {
        in[n] = side == 8 ? _mm256_permute2x128_si256(halves[n], halves[2 + n], 0x20) : halves[n];
        in[2 + n] = _mm256_permute2x128_si256(halves[n], halves[2 + n], 0x31);
    }
    transform(side, in, ROW_ROUNDING(side), ROW_SHIFT(side), out);
    __m256i left = to_rows(out);
    if (side == 8) {
        __m256i right = to_rows(out + 4);
        __m256i upper = _mm256_unpacklo_epi32(left, right), lower = _mm256_unpackhi_epi32(left, right);
        store_two(_mm256_castsi256_si128(upper), target, stride);
        store_two(_mm256_castsi256_si128(lower), target + 2 * stride, stride);
        store_two(_mm256_extracti128_si256(upper, 1), target + 4 * stride, stride);
        store_two(_mm256_extracti128_si256(lower, 1), target + 6 * stride, stride);
    } else {
        uint32_t rows[4];
        _mm_storeu_si128((__m128i *)rows, _mm256_castsi256_si128(left));
        for (int y = 0; y < side; y++) memcpy(target + y * stride, &rows[y], side);
    }
}

#define DEFINE(side)                                                                                         \
    VECTOR_CODE static void invert_##side(int16_t *block, int16_t dc, const int16_t *steps, uint8_t *target, \
                                          size_t stride) {                                                   \
        invert(side, block, dc, steps, target, stride);                                                      \
    }
DEFINE(8)
DEFINE(4)
DEFINE(2)

Inverse *vector_inverse(int side) {
    return side == 8 ? invert_8 : side == 4 ? invert_4 : side == 2 ? invert_2 : plain_inverse(side);
}
#else
Inverse *vector_inverse(int side) { return plain_inverse(side); }
#endif
