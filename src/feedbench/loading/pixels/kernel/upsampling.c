/* Makes RGB pixels of the planes exactly as libjpeg does, and so Pillow: its "fancy" upsampling, and its rounding. */
#include "decoder.h"

/* Row `y` of a plane, from the picture's column `left` to `right`. `line` and `sums` have room for 4 more. */
INLINE const uint8_t *upsample(const Plane *plane, int across, int down, int y, int left, int right,
                               uint16_t *restrict sums, uint8_t *restrict line) {
    Region held = plane->held;
    int first = left / across, count = DIVIDE_UP(right, across) - first, row = y / down;
    const uint8_t *near = plane->bytes + (row - held.top) * plane->stride + (first - held.left), *far = near;
    if (across == 1 && down == 1) return near;
    /* A triangle filter where a side is doubled, and repeated samples for other factors or for a tiny picture. */
    if (across > 2 || down > 2 || (across == 2 && held.right <= 2)) {
        for (int x = left; x < right; x++) line[x - left] = near[x / across - first];
        return line;
    }
    if (down == 2)
        far += (MIN(MAX(y % 2 ? row + 1 : row - 1, held.top), held.bottom - 1) - row) * (ptrdiff_t)plane->stride;
    if (across == 1) {
        for (int x = 0; x < count; x++) line[x] = (3 * near[x] + far[x] + 1 + y % 2) >> 2;
        return line;
    }
    int before = first > held.left ? -1 : 0, after = first + count < held.right ? count : count - 1;
    sums[0] = 3 * near[before] + far[before];
    for (int x = 0; x < count; x++) sums[x + 1] = 3 * near[x] + far[x];
    sums[count + 1] = 3 * near[after] + far[after];
    uint16_t even = down == 2 ? 8 : 4, odd = down == 2 ? 7 : 8;
    for (int x = 0; x < count; x++) {
        line[2 * x] = (uint16_t)(3 * sums[x + 1] + sums[x] + even) >> 4;
        line[2 * x + 1] = (uint16_t)(3 * sums[x + 1] + sums[x + 2] + odd) >> 4;
    }
    return line + left % 2;
}

INLINE uint8_t clamped(int16_t value) { return MIN(MAX(value, 0), 255); }

/* JFIF's factors times 2^16. */
INLINE void convert_row(const uint8_t *luma, const uint8_t *blues, const uint8_t *reds, uint8_t *restrict rgb,
                        int width) {
    for (int x = 0; x < width; x++) {
        int blue = blues[x] - 128, red = reds[x] - 128;
        rgb[3 * x] = clamped(luma[x] + ((91881 * red + 32768) >> 16));
        rgb[3 * x + 1] = clamped(luma[x] + ((-22554 * blue - 46802 * red + 32768) >> 16));
        rgb[3 * x + 2] = clamped(luma[x] + ((116130 * blue + 32768) >> 16));
    }
}

INLINE bool convert(Scratch *scratch, const Frame *frame, Region wanted, Picture *picture) {
    size_t width = wanted.right - wanted.left, height = wanted.bottom - wanted.top, room = ROUND_UP(width + 4, 64);
    uint8_t *lines = reserve(&scratch->rgb, 5 * room + 3 * width * height);
    if (!lines) return false;
    uint8_t *rgb = lines + 5 * room;
    for (int y = wanted.top; y < wanted.bottom; y++) {
        const uint8_t *rows[3];
        for (int c = 0; c < 3; c++) {
            const Sampling *own = &frame->components[c];
            rows[c] = upsample(&picture->planes[c], frame->across / own->across, frame->down / own->down, y,
                               wanted.left, wanted.right, (uint16_t *)(lines + 3 * room), lines + c * room);
        }
        convert_row(rows[0], rows[1], rows[2], rgb + 3 * width * (y - wanted.top), width);
    }
    picture->planes[0] = (Plane){rgb, lines + scratch->rgb.size, 3 * width, 3, wanted, 1, 1};
    picture->count = 1;
    return true;
}

/* The compiler makes the vector code. */
VECTOR_CODE static bool convert_avx2(Scratch *scratch, const Frame *frame, Region wanted, Picture *picture) {
    return convert(scratch, frame, wanted, picture);
}

bool convert_to_rgb(Scratch *scratch, const Frame *frame, Region wanted, bool vector, Picture *picture) {
    return vector ? convert_avx2(scratch, frame, wanted, picture) : convert(scratch, frame, wanted, picture);
}
