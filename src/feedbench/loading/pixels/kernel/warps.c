/* Affine warps: Pillow's, whose edge is hard and which truncates, and torchvision's for tensors. */
#include <math.h>

#include "operations.h"

/* Pixels around the packed picture that repeat its edge: two for the cubic's taps, and one for rounding. */
#define BORDER 3
/* A line is worked out in single precision, so a long row is cut into several. */
#define LINE 256
#define ONE 0x1p32

static double along(const double row[3], int x, int y) { return row[0] * (x + 0.5) + row[1] * (y + 0.5) + row[2]; }

/* With no rotation and no shear, Pillow adds up its steps. */
static Problem stretch(Canvas *canvas, const double matrix[2][3], const int sides[2], const uint8_t fill[3]) {
    int *maps = reserve_maps(canvas, sides[0], sides[1]), *map = maps;
    if (!maps) return NO_MEMORY;
    for (int axis = 0; axis < 2; map += sides[axis++]) {
        double step = matrix[axis][axis], at = matrix[axis][2] + step / 2;
        int side = axis ? canvas->now.height : canvas->now.width;
        for (int i = 0; i < sides[axis]; i++, at += step) map[i] = at >= 0 && at < side ? (int)at : -1;
    }
    return rearrange(canvas, maps, sides[0], sides[1], fill);
}

/* The pixel at a position with 32 bits of fraction. With `to_even`, a position on the line between two takes the even.
 */
static inline int64_t pixel_at(int64_t position, bool to_even) { return (position - (position >> 32 & to_even)) >> 32; }

static inline __attribute__((always_inline)) void warp_nearest(const Planes *old, const Planes *new, int count,
                                                               const double matrix[2][3], bool torch) {
    int64_t steps[2][3];
    for (int axis = 0; axis < 2; axis++) {
        const double *row = matrix[axis], exact[3] = {row[0], row[1], row[2] + row[0] / 2 + row[1] / 2};
        /* Pillow keeps 16 bits of fraction. */
        for (int n = 0; n < 3; n++)
            steps[axis][n] = torch ? rint(exact[n] * ONE) : floor(exact[n] * 65536 + 0.5) * 65536;
    }
    const uint8_t *restrict from = old->bytes;
    const size_t stride = old->stride, from_plane = old->count > 1 ? old->plane_bytes : 0, to_plane = new->plane_bytes;
    const uint64_t width = old->width, height = old->height;
    const int64_t step_x = steps[0][0], step_y = steps[1][0];
    for (int y = 0; y < new->height; y++) {
        int64_t at_x = steps[0][2] + y * steps[0][1], at_y = steps[1][2] + y * steps[1][1];
        uint8_t *restrict to = row_of(new, 0, y), *end = to + new->width;
        for (; to < end; to++, at_x += step_x, at_y += step_y) {
            uint64_t column = pixel_at(at_x, torch), row = pixel_at(at_y, torch);
            if (column < width && row < height)
                for (int c = 0; c < count; c++) to[c * to_plane] = from[c * from_plane + row * stride + column];
        }
    }
}

static uint32_t *packed_with_border(Canvas *canvas, const Planes *old, int stride) {
    uint32_t *packed = reserve(&canvas->scratch->spare, sizeof(uint32_t) * stride * (old->height + 2 * BORDER));
    if (!packed) return NULL;
    packed += BORDER * stride + BORDER;
    for (int y = -BORDER, next = old->count > 1; y < old->height + BORDER; y++) {
        int from = MIN(MAX(y, 0), old->height - 1);
        uint32_t *row = packed + y * stride;
        canvas->loops->pack(row_of(old, 0, from), row_of(old, next, from), row_of(old, 2 * next, from), row,
                            old->width);
        for (int x = 1; x <= BORDER; x++) row[-x] = row[0], row[old->width - 1 + x] = row[old->width - 1];
    }
    return packed;
}

/* Where some taps lie outside, grid_sample takes zeros for them, and torchvision then blends that with the fill. */
static void fade(const Planes *old, const Planes *new, const Affine *affine, int x, int y) {
    double at_x = along(affine->matrix[0], x, y) - 0.5, at_y = along(affine->matrix[1], x, y) - 0.5;
    if (at_x <= -1 || at_x >= old->width || at_y <= -1 || at_y >= old->height) return;
    int left = floor(at_x), top = floor(at_y);
    for (int c = 0; c < new->count; c++) {
        double value = 0, inside = 0, fill = MIN(affine->canvas.fill[c], 255);
        for (int row = MAX(top, 0); row <= MIN(top + 1, old->height - 1); row++)
            for (int column = MAX(left, 0); column <= MIN(left + 1, old->width - 1); column++) {
                double weight = (1 - fabs(at_x - column)) * (1 - fabs(at_y - row));
                value += weight * row_of(old, MIN(c, old->count - 1), row)[column];
                inside += weight;
            }
        row_of(new, c, y)[x] = clamped(rint(fill < 0 ? value : (value - fill) * inside + fill));
    }
}

static inline bool lands_within(const Planes *old, const double matrix[2][3], double margin, int x, int y) {
    double at_x = along(matrix[0], x, y), at_y = along(matrix[1], x, y);
    return at_x >= margin && at_x < old->width - margin && at_y >= margin && at_y < old->height - margin;
}

static Problem warp_smoothly(Canvas *canvas, const Planes *old, const Affine *affine) {
    const Planes *new = &canvas->now;
    const double (*matrix)[3] = affine->matrix;
    bool torch = affine->canvas.filter == TORCH_BILINEAR;
    int stride = old->width + 2 * BORDER, taps = affine->canvas.filter == BICUBIC ? 4 : 2;
    const uint32_t *packed = packed_with_border(canvas, old, stride);
    if (!packed) return NO_MEMORY;
    uint8_t values[3][LINE + 8];
    for (int y = 0; y < new->height; y++) {
        /* The pixels that land in the picture are one run, and its ends are found in double precision. */
        int first = 0, stop = new->width;
        for (; first < stop && !lands_within(old, matrix, torch * 0.5, first, y); first++)
            if (torch) fade(old, new, affine, first, y);
        for (; first < stop && !lands_within(old, matrix, torch * 0.5, stop - 1, y); stop--)
            if (torch) fade(old, new, affine, stop - 1, y);
        for (int x = first; x < stop; x += LINE) {
            double at_x = along(matrix[0], x, y) - 0.5, at_y = along(matrix[1], x, y) - 0.5;
            int left = at_x, top = at_y;
            Line line = {packed + top * stride + left, stride,     MIN(LINE, stop - x), {at_x - left, at_y - top},
                         {matrix[0][0], matrix[1][0]}, torch * 0.5};
            canvas->loops->interpolate(&line, taps, (uint8_t *[]){values[0], values[1], values[2]});
            for (int c = 0; c < new->count; c++) memcpy(row_of(new, c, y) + x, values[c], line.count);
        }
    }
    return NULL;
}

Problem warp(Canvas *canvas, const Affine *affine) {
    const double (*matrix)[3] = affine->matrix;
    uint8_t fill[3];
    Problem problem = read_new_canvas(&affine->canvas, canvas->view, fill);
    if (problem) return problem;
    bool possible = affine->canvas.filter != LANCZOS, upright = true, shifts = true;
    for (int axis = 0; axis < 2; axis++) {
        /* These limits keep every position within 31 bits. */
        possible &= fabs(matrix[axis][0]) <= 4096 && fabs(matrix[axis][1]) <= 4096 && fabs(matrix[axis][2]) <= 0x1p28;
        upright &= matrix[axis][!axis] == 0;
        shifts &= matrix[axis][axis] == 1 && matrix[axis][2] == floor(matrix[axis][2]);
    }
    if (!possible) return BAD_ROW;
    int sides[2] = {affine->canvas.size[0], affine->canvas.size[1]};
    int filter = canvas->view->mask ? TORCH_NEAREST : affine->canvas.filter;
    if (upright && (shifts || filter == NEAREST)) return stretch(canvas, matrix, sides, fill);

    Planes old = canvas->now, *new = &canvas->now;
    if (!renew(canvas, sides[0], sides[1], planes_with_fill(canvas, old.count, fill))) return NO_MEMORY;
    for (int c = 0; c < new->count; c++) memset(row_of(new, c, 0), fill[c], new->plane_bytes);
    if (filter != NEAREST && filter != TORCH_NEAREST) return warp_smoothly(canvas, &old, affine);
    if (filter == NEAREST && new->count == 3)
        warp_nearest(&old, new, 3, matrix, false);
    else if (new->count == 3)
        warp_nearest(&old, new, 3, matrix, true);
    else
        warp_nearest(&old, new, new->count, matrix, filter == TORCH_NEAREST);
    return NULL;
}
