/* What the operations share. ../operations.py explains a row, and has the same codes and arguments. */
#ifndef OPERATIONS_H
#define OPERATIONS_H

#include "loops.h"
#include "rows.h"

enum Filter { NEAREST, BILINEAR, BICUBIC, LANCZOS, TORCH_NEAREST, TORCH_BILINEAR };
enum Padding { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_SYMMETRIC };
enum Op {
    PLACE = 1, AFFINE, FLIP, BRIGHTNESS, CONTRAST, SATURATION, SHARPNESS, HUE, TORCH_HUE, TO_GREY, INVERT, POSTERIZE,
    SOLARIZE, SOLARIZE_ADD, AUTOCONTRAST, EQUALIZE, BOX_BLUR, GAUSSIAN_BLUR, CHANNELS, FILL, ERASE, NOISE, OP_COUNT
};

#define TABLE_COLUMNS 258
#define NOISE_VALUES (1 << 18)
#define BAD_ROW "a step of its recipe has impossible arguments"

/* Arguments, as they lie in a row. Pairs are across and then down. */
typedef struct {
    double size[2], filter, fill[3], mask_fill;
} NewCanvas;

typedef struct {
    double start[2], length[2], flip[2], crops_first, exact, padding, to_start[2], to_length[2];
    NewCanvas canvas;
} Placement;

typedef struct {
    double matrix[2][3];
    NewCanvas canvas;
} Affine;

static inline bool whole(double value, double least, double most) {
    return value >= least && value <= most && value == (int64_t)value;
}

/* Red, green and blue; or grey alone; or a mask's lower bytes and perhaps its upper ones.
 * The planes follow each other, and the stride is a multiple of 32. What lies between the rows means nothing. */
typedef struct {
    uint8_t *bytes;
    size_t stride, plane_bytes;
    int width, height, count;
} Planes;

static inline uint8_t *row_of(const Planes *planes, int c, int y) {
    return planes->bytes + c * planes->plane_bytes + y * planes->stride;
}

/* One view of one sample, while it is made. */
typedef struct {
    Scratch *scratch;
    const RowCode *rows;
    const Loops *loops;
    const View *view;
    uint8_t *target;
    Planes now;
    int turn;     /* Which of the scratch's two canvases holds `now`. */
    bool pending; /* The bytes have yet to pass through `tables`, so that neighbouring tables cost one pass. */
    uint8_t tables[3][256];
    Scaling scaling; /* From `choose_channels`. */
} Canvas;

/* Moves `now` to fresh planes. The old ones stay whole until the next call. */
static inline bool renew(Canvas *canvas, int width, int height, int count) {
    size_t stride = ROUND_UP(width, 32), plane_bytes = stride * height;
    uint8_t *bytes = reserve(&canvas->scratch->canvases[canvas->turn ^= 1], count * plane_bytes);
    canvas->now = (Planes){bytes, stride, plane_bytes, width, height, count};
    return bytes;
}

/* One direction of a resize, in stored pixels: `count` outputs are made of `length` from `start` on. The filter sees
 * nothing outside `low` to `high`. */
typedef struct {
    double start, length, low, high;
    int count;
    bool reversed;
} Cut;

/* resize.c. With `deliver` it writes interleaved RGB straight to the target, and leaves the canvas alone. */
double filter_reach(int filter);
Problem resize(Canvas *, const Picture *, bool ycbcr, Cut x, Cut y, int filter, bool deliver);

/* placing.c. Each byte of a fill is for one plane. */
Problem read_new_canvas(const NewCanvas *, const View *, uint8_t fill[3]);
int planes_with_fill(const Canvas *, int count, const uint8_t fill[3]);
/* The cuts across and down the stored picture, of which only the size and the orientation are read. */
Problem plan_placement(const Placement *, const Picture *, Cut cuts[2]);
/* `picture` is NULL for the canvas itself. If `*deliver` is still true afterwards, the target has been filled. */
Problem place(Canvas *, const Placement *, const Picture *, bool *deliver);
/* Makes a canvas whose columns and rows are those of the old one that `maps` names, or the fill where it has -1. */
int *reserve_maps(Canvas *, int width, int height);
Problem rearrange(Canvas *, int *maps, int width, int height, const uint8_t fill[3]);
Problem flip(Canvas *, bool across, bool down);

/* warps.c */
Problem warp(Canvas *, const Affine *);

/* colours.c. Any operation that changes each pixel by itself. */
Problem recolour(Canvas *, int op, const double *arguments);
void apply_tables(Canvas *);

/* blurs.c */
Problem sharpen(Canvas *, double factor);
Problem box_blur(Canvas *, double sigma);
Problem gaussian_blur(Canvas *, const double taps[2], const double sigma[2]);

/* delivering.c */
uint8_t *target_row(const Canvas *, int y);
/* Readies `normalise` for rows in which `count` channels, from `first` on, take turns. */
void choose_channels(Canvas *, int first, int count);
void normalise(const Canvas *, int first, int count, const uint8_t *bytes, uint8_t *target);
Problem deliver(Canvas *);
Problem erase(const Canvas *, int op, const double *arguments);
/* The part of a rectangle (left, top, width, height) that lies within a size. False if it is not in whole pixels. */
bool clip_rectangle(const double *rectangle, int width, int height, Region *);

#endif
