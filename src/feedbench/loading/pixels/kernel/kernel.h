/* What the parts of the kernel share. binding.py mirrors View and Job, and docs/reference/pixels.md explains the whole. */
#ifndef KERNEL_H
#define KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define EXPORT __attribute__((visibility("default")))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define DIVIDE_UP(a, b) (((a) + (b) - 1) / (b))
#define ROUND_UP(a, b) (DIVIDE_UP(a, b) * (b))
#define MESSAGE_BYTES 200

/* A function that can fail returns one of these: why it did, or NULL. */
typedef const char *Problem;
#define NO_MEMORY "out of memory"

static inline double seconds_on(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* Memory that grows, and is kept for the next sample. */
typedef struct {
    uint8_t *bytes;
    size_t size;
} Buffer;

/* At least `size` bytes, and 64 more for vector code to run into; or NULL. What the buffer held is lost. */
static inline void *reserve(Buffer *buffer, size_t size) {
    if (size + 64 > buffer->size) {
        free(buffer->bytes);
        buffer->size = ROUND_UP(size + 64, 64);
        buffer->bytes = aligned_alloc(64, buffer->size);
        if (!buffer->bytes) buffer->size = 0;
    }
    return buffer->bytes;
}

/* One thread's working memory. The buffers come first. */
typedef struct {
    Buffer file, scan, starts, entries, huffman, decoder, decoded, rgb;
    Buffer across, down[3], lanes, narrowed[3], lines;
    Buffer canvases[2], maps, spare;
    char message[MESSAGE_BYTES];
    int decoded_files;
} Scratch;

typedef struct {
    int left, top, right, bottom;
} Region;

/* Samples of one colour, of three interleaved ones, or a mask's of two bytes, that cover a part of a picture. */
typedef struct {
    const uint8_t *bytes, *end; /* Nothing at or after `end` may be read. */
    size_t stride;
    int channels;
    Region held;             /* In the plane's own samples. */
    double scale_x, scale_y; /* Samples for each pixel of the picture. */
} Plane;

/* One plane of RGB or of grey, or the three of YCbCr. */
typedef struct {
    Plane planes[3];
    int count;
    int width, height; /* Of the whole picture, as it is stored. */
    int orientation;   /* EXIF's, by which it is turned upright. 0 stands for 1. */
} Picture;

/* The index of a folder stores JPEG's and PNG's numbers. */
enum Format { RAW, YUV, JPEG, PNG, RAW_GREY, RAW_GREY16, MASK };

/* An array to fill, and how. operations.py describes it as an Output, and explains the rows. */
typedef struct {
    uint8_t *target;
    const double *rows; /* Of `row_length` numbers, one for each sample. */
    const void *table;  /* What each byte becomes in each channel, or NULL. */
    const float *noise; /* NOISE_VALUES of them, if there is a table. */
    int row_length, height, width, channels, item_bytes, bfloat, planar, mask;
} View;

typedef struct {
    int64_t format, width, height, orientation; /* The size is the upright one. */
} Sample;

/* Where a sample lies: a row of Spans.table in spans.py. */
typedef struct {
    int64_t address, length, file, uncached;
    int64_t slot, slot_bytes; /* The capacity is negative where no slot is given. */
} Location;

/* A run of samples to read, and the arrays to fill from them. */
typedef struct Job {
    const Location *locations;
    const Sample *samples;
    const View *views;
    int count, view_count, portable;
    /* The kernel writes the rest. */
    int taken, finished, failed;
    double decode_s;
    struct Job *next;
    char message[MESSAGE_BYTES]; /* Why the sample `failed` did, or empty. */
} Job;

/* views.c. What a sample's views need of a picture that is stored with this size and orientation. */
typedef struct {
    Region wanted;  /* In stored pixels, with all that a filter looks at. Never empty. */
    int shrink;     /* By how much a JPEG decoder may shrink: 1, 2, 4 or 8. */
    bool as_planes; /* A JPEG file's own planes will do, in place of Pillow's RGB. */
} Needs;
Problem plan_views(const Job *, int number, int width, int height, int orientation, Needs *);
Problem draw_views(Scratch *, const Job *, int number, const Picture *);

/* masks.c. Decodes the part of a stored mask that is wanted. */
Problem decode_mask(Scratch *, const uint8_t *content, size_t length, const Sample *stored, Region wanted, Picture *);

/* samples.c. Fills one sample's place in every view, and adds to the times. */
typedef struct {
    double decode_s, wait_s; /* The second is the time spent asleep, for a file. */
} Times;
Problem render(Scratch *, const Job *, int number, Times *);

#endif
