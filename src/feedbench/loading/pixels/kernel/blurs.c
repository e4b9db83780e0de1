/* The operations that mix a pixel with its neighbours. Each pass runs over a plane as one long row, margins and all. */
#include <math.h>

#include "operations.h"

#define MOST_SIGMA 256
#define MOST_TAPS 1023

Problem sharpen(Canvas *canvas, double factor) {
    const Planes *now = &canvas->now;
    if (fabs(factor) > 1e6) return BAD_ROW;
    if (now->width < 3 || now->height < 3) return NULL;
    size_t stride = now->stride, inner = now->plane_bytes - 2 * stride;
    uint8_t *smoothed = reserve(&canvas->scratch->spare, inner);
    if (!smoothed) return NO_MEMORY;
    for (int c = 0; c < now->count; c++) {
        /* From the second row's second pixel on, so that nothing before the plane is read. The outermost ring stays. */
        uint8_t *start = row_of(now, c, 1);
        canvas->loops->smooth(start + 1, stride, smoothed + 1, inner);
        for (size_t at = 0; at < inner; at += stride) {
            smoothed[at] = start[at];
            smoothed[at + now->width - 1] = start[at + now->width - 1];
        }
        canvas->loops->blend(smoothed, factor, start, inner);
    }
    return NULL;
}

/* Two copies of one plane, between which the passes go, each with margins that are `reach` wide and high. */
typedef struct {
    uint8_t *corners[2];
    ptrdiff_t stride;
    int width, height, reach[2];
} Copies;

static bool make_copies(Canvas *canvas, int across, int down, Copies *copies) {
    const Planes *now = &canvas->now;
    /* A pass reads a little beyond the margins, for bytes that lie between the rows. */
    size_t stride = ROUND_UP(now->width + 2 * across, 32), bytes = stride * (now->height + 2 * down + 3);
    uint8_t *memory = reserve(&canvas->scratch->spare, 2 * bytes);
    if (!memory) return false;
    memory += (down + 1) * stride;
    *copies = (Copies){{memory, memory + bytes}, stride, now->width, now->height, {across, down}};
    return true;
}

static void copy_plane(const uint8_t *from, size_t from_stride, uint8_t *to, size_t to_stride, const Copies *copies) {
    for (int y = 0; y < copies->height; y++) memcpy(to + y * to_stride, from + y * from_stride, copies->width);
}

/* Fills the margins of one direction with the edge, or with its reflection, for which they must be narrower than the
 * plane. */
static void fill_margins(const Copies *copies, uint8_t *corner, int axis, bool reflect) {
    ptrdiff_t stride = copies->stride;
    for (int n = 1, width = copies->width, height = copies->height; n <= copies->reach[axis]; n++) {
        int inward = reflect ? n : 0;
        if (axis) {
            memcpy(corner - n * stride, corner + inward * stride, width);
            memcpy(corner + (height - 1 + n) * stride, corner + (height - 1 - inward) * stride, width);
        }
        for (uint8_t *row = corner; !axis && row < corner + height * stride; row += stride) {
            row[-n] = row[inward];
            row[width - 1 + n] = row[width - 1 - inward];
        }
    }
}

/* The radius of the box whose three passes have this sigma, after Gwosdek and others (2011), in Pillow's precision. */
static float box_radius(float sigma) {
    float variance = sigma * sigma / 3, length = sqrt(12.0 * variance + 1), whole = floor((length - 1.0) / 2);
    return whole +
           (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) / (6 * (variance - (whole + 1) * (whole + 1)));
}

Problem box_blur(Canvas *canvas, double sigma) {
    if (sigma < 0 || sigma > MOST_SIGMA) return BAD_ROW;
    float exact = box_radius(sigma);
    int radius = exact;
    uint32_t inner = (1 << 24) / (exact * 2 + 1), outer = ((1 << 24) - MIN((2 * radius + 1) * inner, 1 << 24)) / 2;
    /* No neighbour can move a pixel by half a level. */
    if (!radius && (1 << 24) - inner < (1 << 23) / 255) return NULL;
    Copies copies;
    if (!make_copies(canvas, radius + 1, radius + 1, &copies)) return NO_MEMORY;
    for (int c = 0; c < canvas->now.count; c++) {
        copy_plane(row_of(&canvas->now, c, 0), canvas->now.stride, copies.corners[0], copies.stride, &copies);
        for (int pass = 0; pass < 6; pass++) {
            fill_margins(&copies, copies.corners[pass % 2], pass / 3, false);
            canvas->loops->box(copies.corners[pass % 2], pass < 3 ? 1 : copies.stride, radius, inner, outer,
                               copies.corners[!(pass % 2)], copies.stride * copies.height);
        }
        copy_plane(copies.corners[0], copies.stride, row_of(&canvas->now, c, 0), canvas->now.stride, &copies);
    }
    return NULL;
}

/* Fills `weights` from the first tap that has any, with a zero after the last. Returns how far they reach each way. */
static int weigh_gaussian(int reach, double sigma, int16_t *weights) {
    double curve[MOST_TAPS / 2 + 1], total = 1, tail = 0;
    for (int n = 1; n <= reach; n++) total += 2 * (curve[n] = exp(-0.5 * (n / sigma) * (n / sigma)));
    /* Rounding the running sum, not each weight, keeps a long tail's weight. */
    int16_t half[MOST_TAPS / 2 + 1];
    int given = 0, used = 0;
    for (int n = reach; n > 0; n--) {
        tail += curve[n];
        given += half[n] = (int)(tail / total * (1 << WEIGHT_BITS) + 0.5) - given;
        if (half[n] && !used) used = n;
    }
    half[0] = (1 << WEIGHT_BITS) - 2 * given;
    for (int n = -used; n <= used; n++) weights[used + n] = half[abs(n)];
    weights[2 * used + 1] = 0;
    return used;
}

Problem gaussian_blur(Canvas *canvas, const double taps[2], const double sigma[2]) {
    int16_t weights[2][MOST_TAPS + 1];
    int reach[2];
    for (int axis = 0; axis < 2; axis++) {
        if (!whole(taps[axis], 1, MOST_TAPS) || !((int)taps[axis] % 2) || sigma[axis] <= 0) return BAD_ROW;
        if ((int)taps[axis] / 2 >= (axis ? canvas->now.height : canvas->now.width))
            return "it is too small for its blur";
        reach[axis] = weigh_gaussian((int)taps[axis] / 2, sigma[axis], weights[axis]);
    }
    Copies copies;
    if (!make_copies(canvas, reach[0], reach[1], &copies)) return NO_MEMORY;
    for (int c = 0; c < canvas->now.count; c++) {
        copy_plane(row_of(&canvas->now, c, 0), canvas->now.stride, copies.corners[0], copies.stride, &copies);
        for (int axis = 0; axis < 2; axis++) {
            /* The resize's second pass weighs rows. With rows one byte apart, it weighs across. */
            ptrdiff_t step = axis ? copies.stride : 1;
            Axis plan = {1, 2 * reach[axis] + 2, &(int){0}, &(int){2 * reach[axis] + 1}, weights[axis]};
            fill_margins(&copies, copies.corners[axis], axis, true);
            canvas->rows->down(&plan, 0, copies.corners[axis] - reach[axis] * step, step, copies.corners[!axis],
                               copies.stride * copies.height);
        }
        copy_plane(copies.corners[0], copies.stride, row_of(&canvas->now, c, 0), canvas->now.stride, &copies);
    }
    return NULL;
}
