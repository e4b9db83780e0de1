/* Reads a JPEG file's header, and declines all but the usual kind: 8 bits, Huffman codes, one scan, YCbCr or grey. */
#include "decoder.h"

#define TILE_SIGNATURE "feedbench\0\1"
/* An entry point has 31 bits for its position. */
#define MOST_DATA_BYTES (1 << 28)

typedef struct {
    const uint8_t *steps[4], *codes[2][4];
    Bytes frame, scan;
    bool jfif;
    int adobe_transform;
} Header;

static bool read_quantisation(Bytes segment, Header *header) {
    for (size_t at = 0; at < segment.length;) {
        int wide = segment.at[at] >> 4, number = segment.at[at] & 15;
        if (wide > 1 || number > 3) return false;
        header->steps[number] = segment.at + at;
        if ((at += 1 + (64 << wide)) > segment.length) return false;
    }
    return true;
}

static bool read_codes(Bytes segment, Header *header) {
    for (size_t at = 0; at < segment.length;) {
        int kind = segment.at[at] >> 4, number = segment.at[at] & 15, symbols = 0;
        if (kind > AC || number > 3 || segment.length - at < 17) return false;
        const uint8_t *counts = header->codes[kind][number] = segment.at + at + 1;
        for (int length = 0; length < 16; length++) symbols += counts[length];
        if (!symbols || symbols > 256 || (at += 17 + symbols) > segment.length) return false;
    }
    return true;
}

static bool read_segment(int marker, Bytes segment, Header *header, Frame *frame) {
    switch (marker) {
    case QUANTISATION_TABLES: return read_quantisation(segment, header);
    case HUFFMAN_TABLES: return read_codes(segment, header);
    case BASELINE:
    case EXTENDED:
        if (header->frame.at) return false;
        header->frame = segment;
        return true;
    case SCAN: header->scan = segment; return true;
    case INTERVAL:
        if (segment.length != 2) return false;
        frame->interval = read16(segment.at);
        return true;
    case APP0: header->jfif |= segment.length >= 14 && STARTS_WITH(segment, "JFIF\0"); return true;
    case APP0 + 9:
        if (STARTS_WITH(segment, TILE_SIGNATURE))
            frame->tile_index =
                (Bytes){segment.at + sizeof TILE_SIGNATURE - 1, segment.length - sizeof TILE_SIGNATURE + 1};
        return true;
    case APP0 + 14:
        if (segment.length >= 12 && STARTS_WITH(segment, "Adobe")) header->adobe_transform = segment.at[11];
        return true;
    default: return (marker & 0xF0) == APP0 || marker == COMMENT;
    }
}

/* By libjpeg's rule, since the standard has none. */
static bool holds_rgb(const Header *header, const Frame *frame) {
    const Sampling *each = frame->components;
    if (frame->count == 1 || header->jfif) return false;
    if (header->adobe_transform >= 0) return header->adobe_transform == 0;
    return each[0].id == 'R' && each[1].id == 'G' && each[2].id == 'B';
}

static bool read_components(const Header *header, Frame *frame) {
    const uint8_t *described = header->frame.at + 6, *scanned = header->scan.at + 1;
    for (int c = 0; c < frame->count; c++, described += 3, scanned += 2) {
        int across = described[1] >> 4, down = described[1] & 15, dc = scanned[1] >> 4, ac = scanned[1] & 15;
        if (MIN(across, down) < 1 || MAX(across, down) > 4 || MAX(described[2], MAX(dc, ac)) > 3) return false;
        /* With one component, an MCU is one block whatever the factors. */
        if (frame->count == 1) across = down = 1;
        Sampling *own = &frame->components[c];
        *own = (Sampling){
            described[0], across, down, header->steps[described[2]], {header->codes[DC][dc], header->codes[AC][ac]}};
        if (scanned[0] != own->id || !own->steps || !own->codes[DC] || !own->codes[AC]) return false;
        for (int other = 0; other < c; other++)
            if (frame->components[other].id == own->id) return false;
        frame->across = MAX(frame->across, across);
        frame->down = MAX(frame->down, down);
        frame->blocks += across * down;
    }
    for (int c = 0; c < frame->count; c++)
        if (frame->across % frame->components[c].across || frame->down % frame->components[c].down) return false;
    return frame->blocks <= MOST_BLOCKS;
}

bool read_frame(Bytes file, Frame *frame) {
    Header header = {.adobe_transform = -1};
    *frame = (Frame){0};
    if (!STARTS_WITH(file, "\xFF\xD8")) return false;
    size_t at = 2;
    while (!header.scan.at) {
        while (at + 4 <= file.length && !starts_segment(file.at + at)) at++;
        if (at + 4 > file.length) return false;
        size_t length = read16(file.at + at + 2);
        if (length < 2 || at + 2 + length > file.length) return false;
        if (!read_segment(file.at[at + 1], (Bytes){file.at + at + 4, length - 2}, &header, frame)) return false;
        at += 2 + length;
    }
    frame->data = (Bytes){file.at + at, file.length - at};
    if (header.frame.length < 6 || header.frame.at[0] != 8 || frame->data.length >= MOST_DATA_BYTES) return false;
    frame->height = read16(header.frame.at + 1);
    frame->width = read16(header.frame.at + 3);
    size_t count = frame->count = header.frame.at[5];
    if ((count != 1 && count != 3) || header.frame.length != 6 + 3 * count || header.scan.length != 4 + 2 * count ||
        header.scan.at[0] != count || !frame->width || !frame->height)
        return false;
    if (!read_components(&header, frame) || holds_rgb(&header, frame)) return false;
    frame->columns = DIVIDE_UP(frame->width, 8 * frame->across);
    frame->rows = DIVIDE_UP(frame->height, 8 * frame->down);
    int mcus = frame->columns * frame->rows;
    if (!frame->interval) frame->interval = mcus;
    frame->intervals = DIVIDE_UP(mcus, frame->interval);
    /* A block takes at least two bits. This keeps a tiny file from claiming gigabytes. */
    return (size_t)mcus * frame->blocks <= 4 * frame->data.length;
}
