/* Cuts the tiles under a crop out of a tiled JPEG file, as a small JPEG file of their own.
 *
 * A tile is a restart interval: a run of MCUs in one row, which can be decoded by itself. The index, whose format
 * docs/reference/pixels.md gives, says where each row starts. Within a row, the markers are quicker to count than to store.
 * Nothing in the file is trusted.
 */
#include "kernel.h"

enum { BASELINE = 0xC0, EXTENDED = 0xC1, RESTART = 0xD0, START = 0xD8, END = 0xD9, SCAN = 0xDA };
enum { INTERVAL = 0xDD, INDEX = 0xE9 };
static const char SIGNATURE[] = "feedbench\0\1";
#define SIGNATURE_BYTES (sizeof SIGNATURE - 1)
#define DAMAGED "its index of tiles does not match its data"

/* Segments are given by the offset of their content. */
typedef struct {
    size_t frame, frame_bytes, index, index_bytes, data;
    int interval;
} Header;

static unsigned read16(const uint8_t *at) { return at[0] << 8 | at[1]; }
static size_t read32(const uint8_t *at) { return (size_t)read16(at) << 16 | read16(at + 2); }

static uint8_t *write16(uint8_t *at, unsigned value) {
    at[0] = value >> 8;
    at[1] = value;
    return at + 2;
}

/* False if this is no tiled file. libjpeg then judges it. */
static bool read_header(const uint8_t *file, size_t length, Header *header) {
    if (length < 2 || file[0] != 0xFF || file[1] != START) return false;
    for (size_t at = 2; length - at >= 4 && file[at] == 0xFF;) {
        size_t bytes = read16(file + at + 2), content = at + 4;
        int kind = file[at + 1];
        if (bytes < 2 || bytes - 2 > length - content) return false;
        bytes -= 2;
        at = content + bytes;
        if (kind == BASELINE || kind == EXTENDED) {
            header->frame = content;
            header->frame_bytes = bytes;
        } else if (kind == INTERVAL && bytes == 2) {
            header->interval = read16(file + content);
        } else if (kind == INDEX && bytes >= SIGNATURE_BYTES && !memcmp(file + content, SIGNATURE, SIGNATURE_BYTES)) {
            header->index = content + SIGNATURE_BYTES;
            header->index_bytes = bytes - SIGNATURE_BYTES;
        } else if (kind == SCAN) {
            header->data = at;
            return header->index != 0;
        }
    }
    return false;
}

/* The marker that ends the tile at `at`, or NULL. In the data itself, 0xFF is always followed by 0. */
static const uint8_t *next_marker(const uint8_t *at, const uint8_t *end) {
    while (end - at >= 2 && (at = memchr(at, 0xFF, end - at - 1))) {
        if (at[1]) return at;
        at += 2;
    }
    return NULL;
}

Problem cut_tiles(Scratch *scratch, Jpeg *jpeg, Region wanted) {
    const uint8_t *file = jpeg->content;
    Header header = {0};
    if (!read_header(file, jpeg->length, &header)) return NULL;
    const uint8_t *frame = file + header.frame, *index = file + header.index, *data = file + header.data;
    if (!header.interval || header.frame_bytes < 9 || header.frame_bytes != 6u + 3 * frame[5]) return DAMAGED;
    int height = read16(frame + 1), width = read16(frame + 3), across = 1, down = 1;
    if (width != jpeg->covered.right || height != jpeg->covered.bottom)
        return "the JPEG file has another size than the catalogue says";
    /* With one component, an MCU is one block whatever the factors. */
    for (int c = 0; frame[5] > 1 && c < frame[5]; c++) {
        across = MAX(across, frame[7 + 3 * c] >> 4);
        down = MAX(down, frame[7 + 3 * c] & 15);
    }
    int wide = 8 * across * header.interval, high = 8 * down;
    int columns = DIVIDE_UP(width, wide), rows = DIVIDE_UP(height, high);
    if (DIVIDE_UP(width, 8 * across) % header.interval || header.index_bytes != 4u * (rows + 1)) return DAMAGED;
    uint32_t sum = 0;
    for (int row = 0; row <= rows; row++) sum += read32(index + 4 * row);
    if (sum) return DAMAGED;

    Region tiles = {wanted.left / wide, wanted.top / high, DIVIDE_UP(wanted.right, wide),
                    DIVIDE_UP(wanted.bottom, high)};
    uint8_t *cut = reserve(&scratch->tiles, jpeg->length);
    if (!cut) return NO_MEMORY;
    uint8_t *out = (uint8_t *)memcpy(cut, file, header.data) + header.data;
    unsigned written = 0;
    for (int row = tiles.top; row < tiles.bottom; row++) {
        /* Each row ends where the next starts, so no byte is copied twice and the cut is no longer than the file. */
        size_t start = row ? read32(index + 4 * (row - 1)) : 0, stop = read32(index + 4 * row);
        if (start > stop || stop > jpeg->length - header.data) return DAMAGED;
        const uint8_t *at = data + start;
        for (int column = 0; column < tiles.right; column++) {
            const uint8_t *marker = next_marker(at, data + stop);
            int number = row * columns + column;
            if (!marker || marker[1] != (number == rows * columns - 1 ? END : RESTART + number % 8)) return DAMAGED;
            if (column >= tiles.left) {
                memcpy(out, at, marker - at);
                out = write16(out + (marker - at), 0xFF00 | (RESTART + written++ % 8));
            }
            at = marker + 2;
        }
    }
    out[-1] = END;
    Region covered = {tiles.left * wide, tiles.top * high, MIN(tiles.right * wide, width),
                      MIN(tiles.bottom * high, height)};
    write16(write16(cut + header.frame + 1, covered.bottom - covered.top), covered.right - covered.left);
    *jpeg = (Jpeg){cut, out - cut, covered};
    return NULL;
}
