/* Resizes as Pillow does: first across and then down, with a filter that widens as the picture shrinks. */
#include <math.h>

#include "rows.h"

#define ROWS_AHEAD 6

double filter_reach(int filter) { return filter == LANCZOS ? 3 : filter == BICUBIC ? 2 : 1; }

static inline double weigh(int filter, double x) {
    x = fabs(x);
    if (filter <= BILINEAR) return (1 - x + fabs(1 - x)) / 2;
    if (x >= filter_reach(filter)) return 0;
    if (filter == BICUBIC) return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;
    return x == 0 ? 1 : 3 * sin(M_PI * x) * sin(M_PI * x / 3) / (M_PI * M_PI * x * x);
}

/* One direction of a crop, in a plane's samples. The filter sees those from `low` up to `high`. */
typedef struct {
    double start, length;
    int low, high;
} Span;

static Span span_of(double start, double length, double scale, int low, int high, bool crops_first) {
    Span span = {start * scale, length * scale, low, high};
    if (crops_first) {
        span.low = MIN(MAX(low, (int)span.start), high - 1);
        span.high = MAX(MIN(high, (int)ceil(span.start + span.length)), span.low + 1);
    }
    return span;
}

/* Its starts count from the first sample that it uses, which is returned in `used` with the one after the last. */
static inline __attribute__((always_inline)) void plan_axis(Axis *axis, Span span, int filter, int taps, bool flip,
                                                            int used[2]) {
    int size = axis->size, lowest = 0, highest = 0;
    double step = span.length / size, narrowing = 1 / MAX(step, 1), reach = filter_reach(filter) * MAX(step, 1);
    for (int i = 0; i < size; i++) {
        double centre = span.start + (i + 0.5) * step, total = 0, sum = 0;
        int first = MIN(MAX((int)(centre - reach + 0.5), span.low), span.high - 1);
        int count = MAX(MIN(MIN((int)(centre + reach + 0.5), span.high) - first, taps), 1);
        int place = flip ? size - 1 - i : i, given = 0;
        int16_t *weights = axis->weights + (size_t)place * taps;
        double offset = first + 0.5 - centre;
        for (int tap = 0; tap < taps; tap++) total += (tap < count) * weigh(filter, (offset + tap) * narrowing);
        /* Rounding the running sum, not each weight, makes them add up to exactly one. */
        double unit = total > 0 ? (1 << WEIGHT_BITS) / total : 0;
        for (int tap = 0; tap < taps; tap++) {
            sum += (tap < count) * weigh(filter, (offset + tap) * narrowing);
            weights[tap] = (int)(sum * unit + 32768.5) - 32768 - given;
            given += weights[tap];
        }
        weights[0] += (1 << WEIGHT_BITS) - given;
        if (i == 0) lowest = first;
        highest = MAX(highest, first + count);
        axis->starts[place] = first - lowest;
        axis->counts[place] = count;
    }
    used[0] = lowest;
    used[1] = highest;
}

/* The same for a triangle that enlarges, as most random crops of a shrunken picture need. */
static void plan_enlarging(Axis *axis, Span span, bool flip, int used[2]) {
    const int64_t one = (int64_t)1 << 32, least = span.low * one, most = (span.high - 1) * one;
    int64_t step = span.length / axis->size * one, at = (span.start - 0.5) * one + step / 2;
    int lowest = MIN(MAX(at, least), most) >> 32, highest = 0;
    for (int i = 0; i < axis->size; i++, at += step) {
        int64_t position = MIN(MAX(at, least), most);
        int place = flip ? axis->size - 1 - i : i, second = (uint32_t)position >> (32 - WEIGHT_BITS);
        axis->starts[place] = (position >> 32) - lowest;
        axis->counts[place] = 1 + (position < most);
        axis->weights[2 * place] = (1 << WEIGHT_BITS) - second;
        axis->weights[2 * place + 1] = second;
        highest = (position >> 32) + 1 + (position < most);
    }
    used[0] = lowest;
    used[1] = highest;
}

static bool make_axis(Axis *axis, Buffer *buffer, Span span, int size, int filter, bool flip, int used[2]) {
    double width = 2 * filter_reach(filter) * MAX(span.length / size, 1);
    int taps = ROUND_UP(MIN((int)ceil(width), span.high - span.low), 2);
    int *memory = reserve(buffer, size * (2 * sizeof(int) + taps * sizeof(int16_t)));
    if (!memory) return false;
    *axis = (Axis){size, taps, memory, memory + size, (int16_t *)(memory + 2 * size)};
    if (width == 2)
        plan_enlarging(axis, span, flip, used);
    else if (filter <= BILINEAR && taps == 4)
        plan_axis(axis, span, BILINEAR, 4, flip, used);
    else
        plan_axis(axis, span, filter, taps, flip, used);
    return true;
}

static bool same_grid(const Plane *a, const Plane *b) {
    return a->scale_x == b->scale_x && a->scale_y == b->scale_y && !memcmp(&a->held, &b->held, sizeof(Region));
}

#define LOOK_UP(type)                      \
    for (int x = 0; x < 3 * width; x += 3) \
        for (int c = 0; c < 3; c++) ((type *)target)[x + c] = ((const type *)job->table)[256 * c + bytes[x + c]]

static void normalise(const Job *job, const uint8_t *restrict bytes, uint8_t *restrict target, int width) {
    switch (job->item_bytes) {
    case 1: LOOK_UP(uint8_t); break;
    case 2: LOOK_UP(uint16_t); break;
    case 4: LOOK_UP(uint32_t); break;
    default: LOOK_UP(uint64_t);
    }
}

/* An RGB crop that has its size already, as `eval` takes from `raw-256`, is only copied. False for any other. */
static bool copy_as_it_is(const Plane *plane, const Box *box, const View *view, const Job *job, uint8_t *target) {
    int left = box->left, top = box->top;
    if (plane->channels != 3 || box->flip || left != box->left || top != box->top || box->width != view->width ||
        box->height != view->height || left + view->width > plane->held.right ||
        top + view->height > plane->held.bottom)
        return false;
    const uint8_t *row = plane->bytes + (top - plane->held.top) * plane->stride + 3 * (size_t)(left - plane->held.left);
    for (int y = 0; y < view->height; y++, row += plane->stride, target += 3 * view->width * job->item_bytes) {
        if (job->table)
            normalise(job, row, target, view->width);
        else
            memcpy(target, row, 3 * view->width);
    }
    return true;
}

Problem resize(Scratch *scratch, const Picture *picture, const Box *box, const View *view, const Job *job,
               uint8_t *target) {
    if (copy_as_it_is(picture->planes, box, view, job, target)) return NULL;
    const RowCode *code = job->portable || !avx2_code() ? &PORTABLE : avx2_code();
    int width = view->width, channels = picture->planes[0].channels, columns[2] = {0}, rows[2] = {0};
    size_t stride = ROUND_UP(width * channels, 32);
    Axis across, down[3];
    uint8_t *narrowed[3];
    for (int c = 0; c < picture->count; c++) {
        const Plane *plane = &picture->planes[c];
        Region held = plane->held;
        if (c && same_grid(plane, plane - 1)) {
            down[c] = down[c - 1];
        } else {
            Span x = span_of(box->left, box->width, plane->scale_x, held.left, held.right, view->crops_first);
            Span y = span_of(box->top, box->height, plane->scale_y, held.top, held.bottom, view->crops_first);
            if (!make_axis(&across, &scratch->across, x, width, view->filter, box->flip, columns) ||
                !make_axis(&down[c], &scratch->down[c], y, view->height, view->filter, false, rows))
                return NO_MEMORY;
        }
        const uint8_t *corner =
            plane->bytes + (rows[0] - held.top) * plane->stride + (size_t)(columns[0] - held.left) * channels;
        Rows source = {corner, plane->end, plane->stride, rows[1] - rows[0], channels};
        narrowed[c] = reserve(&scratch->narrowed[c], stride * (source.count + 1));
        if (!narrowed[c] || !code->across(scratch, &across, source, narrowed[c], stride)) return NO_MEMORY;
    }

    /* A row of each plane, and one of RGB bytes. Grey is YCbCr with no colour. */
    uint8_t *lines = reserve(&scratch->lines, 6 * stride);
    if (!lines) return NO_MEMORY;
    memset(lines + stride, 128, 2 * stride);
    int row_bytes = 3 * width * job->item_bytes;
    for (int y = 0; y < view->height; y++, target += row_bytes) {
        /* The batch is in no cache, and each store would otherwise wait for its line. */
        for (int x = 0; x < row_bytes; x += 64) __builtin_prefetch(target + ROWS_AHEAD * row_bytes + x, 1);
        uint8_t *rgb = job->table ? lines + 3 * stride : target;
        for (int c = 0; c < picture->count; c++)
            code->down(&down[c], y, narrowed[c], stride, channels == 3 ? rgb : lines + c * stride, width * channels);
        if (channels == 1) code->to_rgb(lines, lines + stride, lines + 2 * stride, rgb, width);
        if (job->table) normalise(job, rgb, target, width);
    }
    return NULL;
}
