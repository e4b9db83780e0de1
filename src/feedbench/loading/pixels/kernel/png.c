/* Decodes the plain kinds of PNG file with zlib. For a small picture, a call of Pillow costs far more than the work. */
#include "png.h"

#include <dlfcn.h>

enum { GREY = 0, RGB = 2 };
enum { NONE, SUB, UP, AVERAGE, PAETH };
#define MOST_SIDE (1 << 24)
/* Deflate cannot shrink data further. */
#define MOST_RATIO 1032
#define DAMAGED "the PNG file is damaged"

static int (*uncompress)(uint8_t *, unsigned long *, const uint8_t *, unsigned long);
static unsigned long (*crc32)(unsigned long, const uint8_t *, unsigned);

/* Finds zlib among the libraries that `module` needs. Without it, PNG files are left to Python. */
EXPORT void attach_zlib(const char *module) {
    void *handle = dlopen(module, RTLD_LAZY);
    if (!handle || !(crc32 = dlsym(handle, "crc32"))) return;
    uncompress = dlsym(handle, "uncompress");
}

int png_channels(const uint8_t *head, int *width, int *height) {
    static const char SIGNATURE[] = "\x89PNG\r\n\x1A\n\0\0\0\15IHDR";
    if (!uncompress || memcmp(head, SIGNATURE, sizeof SIGNATURE - 1)) return 0;
    uint32_t across = read32(head + 16), down = read32(head + 20);
    int depth = head[24], colour = head[25], methods = head[26] | head[27] | head[28];
    if (MIN(across, down) < 1 || MAX(across, down) > MOST_SIDE || depth != 8 || methods) return 0;
    *width = across;
    *height = down;
    return colour == GREY ? 1 : colour == RGB ? 3 : 0;
}

static inline int paeth(int left, int above, int corner) {
    int to_left = abs(above - corner), to_above = abs(left - corner), to_corner = abs(left + above - 2 * corner);
    int other = to_above <= to_corner ? above : corner;
    return to_left <= MIN(to_above, to_corner) ? left : other;
}

INLINE void predict(int filter, int channels, uint8_t *restrict row, const uint8_t *restrict above, size_t length) {
    uint8_t left[3] = {0}, corner[3] = {0};
    for (size_t x = 0; x < length; x += channels) {
        for (int c = 0; c < channels; c++) {
            int up = above[x + c];
            row[x + c] += filter == SUB       ? left[c]
                          : filter == AVERAGE ? (left[c] + up) / 2
                                              : paeth(left[c], up, corner[c]);
            left[c] = row[x + c];
            corner[c] = up;
        }
    }
}

/* Each byte was stored as its difference from a prediction, of the kind that the byte before the row names. */
INLINE bool unfilter(int channels, uint8_t *restrict row, const uint8_t *restrict above, size_t length) {
    switch (row[-1]) {
    case NONE: return true;
    case SUB: predict(SUB, channels, row, above, length); return true;
    case AVERAGE: predict(AVERAGE, channels, row, above, length); return true;
    case PAETH: predict(PAETH, channels, row, above, length); return true;
    case UP:
        for (size_t x = 0; x < length; x++) row[x] += above[x];
        return true;
    default: return false;
    }
}

/* Joins the chunks of compressed data, which zlib checks, and checks the others. Returns the length, or 0. */
static size_t gather(Bytes file, uint8_t *data) {
    size_t length = 0;
    for (size_t at = PNG_SIGNATURE_BYTES; at + CHUNK_FRAME_BYTES <= file.length;) {
        size_t bytes = read32(file.at + at);
        const uint8_t *kind = file.at + at + 4;
        if (bytes > file.length - at - CHUNK_FRAME_BYTES) return 0;
        if (IS_CHUNK(kind, "IEND")) return length;
        if (IS_CHUNK(kind, "IDAT")) {
            memcpy(data + length, kind + 4, bytes);
            length += bytes;
        } else if (crc32(0, kind, 4 + bytes) != read32(kind + 4 + bytes)) {
            return 0;
        }
        at += CHUNK_FRAME_BYTES + bytes;
    }
    return 0;
}

Problem decode_png(Scratch *scratch, Bytes file, int noted_width, int noted_height, Picture *out) {
    int width, height, channels = file.length < PNG_HEAD_BYTES ? 0 : png_channels(file.at, &width, &height);
    if (!channels || width != noted_width || height != noted_height)
        return "the PNG file has another size or kind than was noted for it";
    size_t stride = 1 + (size_t)width * channels;
    unsigned long made = stride * height;
    if (made / MOST_RATIO > file.length) return DAMAGED;
    /* A row of zeros lies above the first. */
    uint8_t *data = reserve(&scratch->scan, file.length), *zeros = reserve(&scratch->decoded, stride + made);
    if (!data || !zeros) return NO_MEMORY;
    size_t length = gather(file, data);
    if (!length || uncompress(zeros + stride, &made, data, length) || made != stride * height) return DAMAGED;
    memset(zeros, 0, stride);
    uint8_t *first = zeros + stride + 1;
    for (uint8_t *row = first; row < first + made; row += stride)
        if (!(channels == 1 ? unfilter(1, row, row - stride, stride - 1) : unfilter(3, row, row - stride, stride - 1)))
            return DAMAGED;
    out->planes[0] = (Plane){first, zeros + scratch->decoded.size, stride, channels, {0, 0, width, height}, 1, 1};
    out->count = 1;
    return NULL;
}
