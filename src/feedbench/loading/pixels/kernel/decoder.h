/* Our own decoder of baseline JPEG files, which decodes only a region. Its planes are libjpeg-turbo's, byte for byte.
 *
 * frame.c reads the header, scan.c lays the coded data out, huffman.c makes coefficients of it and idct.c samples.
 * entries.c keeps the places at which a file can be entered, and region.c leads the way. None of them says what is
 * wrong with a file: they decline it, and libjpeg-turbo then judges it. The terms are those of ITU-T T.81.
 */
#ifndef DECODER_H
#define DECODER_H

#include <pthread.h>

#include "kernel.h"

#define INLINE static inline __attribute__((always_inline))
#if defined(__x86_64__)
#define VECTOR_CODE __attribute__((target("avx2,bmi,bmi2,movbe")))
static inline bool has_vector_code(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"); }
#else
#define VECTOR_CODE
static inline bool has_vector_code(void) { return false; }
#endif

enum Marker {
    BASELINE = 0xC0,
    EXTENDED = 0xC1,
    PROGRESSIVE = 0xC2,
    HUFFMAN_TABLES = 0xC4,
    RESTART = 0xD0,
    START = 0xD8,
    END = 0xD9,
    SCAN = 0xDA,
    QUANTISATION_TABLES = 0xDB,
    INTERVAL = 0xDD,
    APP0 = 0xE0,
    COMMENT = 0xFE,
};

typedef struct {
    const uint8_t *at;
    size_t length;
} Bytes;

static inline unsigned read16(const uint8_t *at) { return at[0] << 8 | at[1]; }
static inline uint32_t read32(const uint8_t *at) { return (uint32_t)read16(at) << 16 | read16(at + 2); }
/* Stray bytes may lie between the segments of a header. */
static inline bool starts_segment(const uint8_t *at) { return at[0] == 0xFF && at[1] && at[1] != 0xFF; }
#define STARTS_WITH(bytes, text) ((bytes).length >= sizeof text - 1 && !memcmp((bytes).at, text, sizeof text - 1))

/* A file to decode, and what is wanted of it. */
typedef struct {
    const uint8_t *content;
    size_t length;
    int width, height; /* What the caller takes its size to be, as it is stored. */
    Region wanted;
    int shrink;     /* 1, 2, 4 or 8. */
    bool as_planes; /* Else the very RGB pixels that Pillow gets, or its grey ones, and never shrunk. */
    bool portable;  /* Without vector code. */
    bool thorough;  /* Damage outside the region counts too. */
    uint8_t *slot;  /* For entries.c, or NULL. */
    size_t slot_bytes;
} Request;

/* frame.c */
#define MOST_BLOCKS 10 /* In an MCU. */
enum { DC, AC };

typedef struct {
    int id, across, down;    /* Its blocks in an MCU. */
    const uint8_t *steps;    /* The quantisation table, from the byte with its precision on. */
    const uint8_t *codes[2]; /* The Huffman tables for DC and AC, from their counts on. */
} Sampling;

typedef struct {
    int width, height, count;
    Sampling components[3];
    int across, down;          /* The most blocks that any component has. */
    int columns, rows, blocks; /* MCUs, and the blocks in each. */
    int interval, intervals;   /* MCUs from one restart to the next. A file without restarts has one interval. */
    Bytes data, tile_index;
} Frame;

bool read_frame(Bytes file, Frame *);

/* scan.c. The coded data of some restart intervals, without their markers and stuffed zeros. */
typedef struct {
    const uint8_t *bytes;
    const uint32_t *starts; /* Of each interval from `first` on, and the end of the last. */
    int first;
} Scan;

bool read_scan(Scratch *, const Frame *, int top_row, int bottom_row, bool vector, Scan *);
/* Whether the bytes that are left over before a marker are harmless. */
bool is_padding(const uint8_t *at, size_t length);
bool has_zeroed_run(const Frame *);

/* entries.c. What a decoder must know to begin at an MCU. */
typedef struct {
    size_t bit;
    int16_t dc[3];
} Entry;

/* An entry for every `spacing` MCUs, packed. */
typedef struct {
    uint64_t *packed;
    int count, spacing;
    uint64_t file_sum;
    bool known; /* Else they are yet to be found. */
} Entries;

bool open_entries(Scratch *, const Request *, int mcus, Entries *);
void save_entries(const Request *, Entries *);
/* False for an entry that no sound file has. */
bool pack_entry(Entry, uint64_t *packed);
Entry unpack_entry(uint64_t packed);

/* idct.c. A block's coefficients lie in the order that the vector code multiplies them in: rows 0 and 4 interleaved,
 * then 2 and 6, 1 and 3, 5 and 7; and the columns in that same order. */
static inline int place_of(int row, int column) {
    static const uint8_t rank[8] = {0, 4, 2, 5, 1, 6, 3, 7};
    return rank[row] / 2 * 16 + rank[column] * 2 + rank[row] % 2;
}
/* The place of each coefficient, in a file's zigzag order. */
extern uint8_t ZIGZAG_PLACES[64];

/* Writes a square of samples, and leaves the block zero. Its first coefficient comes apart from it, as `dc`. */
typedef void Inverse(int16_t *block, int16_t dc, const int16_t *steps, uint8_t *target, size_t stride);
Inverse *plain_inverse(int side), *vector_inverse(int side);

/* region.c. False if it declines the file. */
bool decode_baseline(Scratch *, const Request *, const Frame *, Picture *);

/* upsampling.c. Replaces three planes with the RGB pixels of `wanted`. They must hold 2 more pixels on each side. */
bool convert_to_rgb(Scratch *, const Frame *, Region wanted, bool vector, Picture *);

/* jpeg.c */
Problem decode_by_libjpeg(Scratch *, const Request *, bool tiled, Picture *);
void close_libjpeg(Scratch *);

/* decoding.c. By whichever of the two can, and is quicker. */
Problem decode_jpeg(Scratch *, const Request *, Picture *);

/* jobs.c */
Scratch *own_scratch(void);
bool start_thread(pthread_t *, void *(*work)(void *), void *argument);

#endif
