/* What the parts of the kernel share. binding.py mirrors View and Job, and docs/reference/pixels.md explains the whole. */
#ifndef KERNEL_H
#define KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define DIVIDE_UP(a, b) (((a) + (b) - 1) / (b))
#define ROUND_UP(a, b) (DIVIDE_UP(a, b) * (b))
#define MESSAGE_BYTES 200

/* A function that can fail returns one of these: why it did, or NULL. */
typedef const char *Problem;
#define NO_MEMORY "out of memory"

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
    Buffer file, tiles, decoder, decoded, across, down[3], lanes, narrowed[3], lines;
    char message[MESSAGE_BYTES];
    int decoded_files;
} Scratch;

typedef struct {
    int left, top, right, bottom;
} Region;

/* Samples of one colour, or of three interleaved ones, that cover a part of a picture. */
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
} Picture;

enum Filter { AUTO, BILINEAR, BICUBIC, LANCZOS };
enum Format { RAW, YUV, JPEG, TILED };

typedef struct {
    double left, top, width, height, flip;
} Box;

typedef struct {
    uint8_t *target;
    int height, width, filter, crops_first;
} View;

typedef struct {
    int64_t format, width, height;
} Sample;

/* A run of samples to read, and the arrays to fill from them. */
typedef struct Job {
    const int64_t *addresses, *lengths;
    const Sample *samples;
    const Box *boxes; /* For each sample and view. */
    const View *views;
    const void *table; /* What each byte becomes in each channel, or NULL. */
    int count, view_count, item_bytes, files, uncached, portable;
    /* The kernel writes the rest. */
    int taken, finished, failed;
    double decode_s;
    struct Job *next;
    char message[MESSAGE_BYTES]; /* Why the sample `failed` did, or empty. */
} Job;

/* jpeg.c. The regions are in the picture's pixels. */
typedef struct {
    const uint8_t *content;
    size_t length;
    Region covered;
} Jpeg;
Problem decode_jpeg(Scratch *, Jpeg, Region wanted, int shrink, bool as_planes, Picture *);
void close_decoder(Scratch *);

/* tiles.c. Replaces a tiled file with a smaller one of the tiles under `wanted`, and leaves any other as it is. */
Problem cut_tiles(Scratch *, Jpeg *, Region wanted);

/* resize.c */
double filter_reach(int filter);
Problem resize(Scratch *, const Picture *, const Box *, const View *, const Job *, uint8_t *target);

/* samples.c. Fills one sample's place in every view, and adds the time that decoding took. */
Problem render(Scratch *, const Job *, int number, double *decode_s);

#endif
