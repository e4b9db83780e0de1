/* The inverse DCT as matrices of whole numbers, which give exactly what libjpeg's `islow` and its reduced forms give.
 *
 * Those add up products of 13-bit constants without rounding, so the constants along each of their paths can be summed
 * beforehand. They round twice: after the columns, where 2 extra bits stay, and after the rows.
 */
#ifndef IDCT_H
#define IDCT_H

#include "decoder.h"

/* Of a line of `side` samples, number n is even + odd and number side - 1 - n is even - odd, where those are the sums
 * of coefficients 0, 4, 2, 6 and of 1, 3, 5, 7 by row n of these weights. */
static const int WEIGHTS_8[4][8] = {
    {8192, 8192, 10703, 4433, 11363, 9633, 6437, 2260},
    {8192, -8192, 4433, -10704, 9633, -2259, -11362, -6436},
    {8192, -8192, -4433, 10704, 6437, -11362, 2261, 9633},
    {8192, 8192, -10703, -4433, 2260, -6436, 9633, -11363},
};
static const int WEIGHTS_4[2][8] = {
    {16384, 0, 15137, -6270, 20995, 7373, -4926, -4176},
    {16384, 0, -15137, 6270, 8697, -17799, 11893, -1730},
};
static const int WEIGHTS_2[1][8] = {{32768, 0, 0, 0, 29692, -10426, 6967, -5906}};

#define WEIGHTS(side) ((side) == 8 ? WEIGHTS_8 : (side) == 4 ? WEIGHTS_4 : WEIGHTS_2)
#define COLUMN_SHIFT(side) ((side) == 8 ? 11 : (side) == 4 ? 12 : 13)
#define ROW_SHIFT(side) (COLUMN_SHIFT(side) + 7)
#define COLUMN_ROUNDING(side) (1 << (COLUMN_SHIFT(side) - 1))
/* It also adds the 128 that the encoder took away. */
#define ROW_ROUNDING(side) (257 << (ROW_SHIFT(side) - 1))

#endif
