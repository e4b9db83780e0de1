/* Resizes as Pillow does: first across and then down, with a filter that widens as the picture shrinks. */
#include <math.h>

#include "operations.h"

double filter_reach(int filter) { return filter == LANCZOS ? 3 : filter == BICUBIC ? 2 : 1; }

static inline double weigh(int filter, double x) {
    x = fabs(x);
    if (filter == BILINEAR) return (1 - x + fabs(1 - x)) / 2;
    if (x >= filter_reach(filter)) return 0;
    if (filter == BICUBIC) return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;
    return x == 0 ? 1 : 3 * sin(M_PI * x) * sin(M_PI * x / 3) / (M_PI * M_PI * x * x);
}

/* One direction of a crop, in a plane's samples. The filter sees those from `low` up to `high`. */
typedef struct {
    double start, length;
    int low, high;
} Span;

static Span span_of(Cut cut, double scale, int low, int high) {
    Span span = {cut.start * scale, cut.length * scale, low, high};
    span.low = MIN((int)MAX(low, cut.low * scale), high - 1);
    span.high = MAX((int)MIN(high, ceil(cut.high * scale)), span.low + 1);
    return span;
}

/* Its starts count from the first sample that it uses, which is returned in `used` with the one after the last. */
static inline __attribute__((always_inline)) void plan_axis(Axis *axis, Span span, int filter, int taps, bool flip,
                                                            double *restrict exact, int used[2]) {
    int size = axis->size, lowest = 0, highest = 0;
    double step = span.length / size, narrowing = 1 / MAX(step, 1), reach = filter_reach(filter) * MAX(step, 1);
    for (int i = 0; i < size; i++) {
        double centre = span.start + (i + 0.5) * step, total = 0, sum = 0;
        int first = MIN(MAX((int)(centre - reach + 0.5), span.low), span.high - 1);
        int count = MAX(MIN(MIN((int)(centre + reach + 0.5), span.high) - first, taps), 1);
        int place = flip ? size - 1 - i : i, given = 0;
        int16_t *weights = axis->weights + (size_t)place * taps;
        double offset = first + 0.5 - centre;
        for (int tap = 0; tap < taps; tap++)
            total += exact[tap] = (tap < count) * weigh(filter, (offset + tap) * narrowing);
        /* Rounding the running sum, not each weight, makes them add up to exactly one. */
        double unit = total > 0 ? (1 << WEIGHT_BITS) / total : 0;
        for (int tap = 0; tap < taps; tap++) {
            sum += exact[tap];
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
    /* Every filter leaves whole pixels as they are. */
    if (span.length == size && span.start == floor(span.start)) filter = BILINEAR;
    double width = 2 * filter_reach(filter) * MAX(span.length / size, 1);
    int taps = ROUND_UP(MIN((int)ceil(width), span.high - span.low), 2);
    double *exact = reserve(buffer, taps * sizeof(double) + size * (2 * sizeof(int) + taps * sizeof(int16_t)));
    if (!exact) return false;
    int *memory = (int *)(exact + taps);
    *axis = (Axis){size, taps, memory, memory + size, (int16_t *)(memory + 2 * size)};
    /* The usual cases are compiled each by itself. */
    if (width == 2)
        plan_enlarging(axis, span, flip, used);
    else if (filter == BILINEAR && taps == 4)
        plan_axis(axis, span, BILINEAR, 4, flip, (double[4]){0}, used);
    else if (filter == BICUBIC && taps == 4)
        plan_axis(axis, span, BICUBIC, 4, flip, (double[4]){0}, used);
    else if (filter == BICUBIC)
        plan_axis(axis, span, BICUBIC, taps, flip, exact, used);
    else
        plan_axis(axis, span, filter, taps, flip, exact, used);
    return true;
}

static bool same_grid(const Plane *a, const Plane *b) {
    return a->scale_x == b->scale_x && a->scale_y == b->scale_y && !memcmp(&a->held, &b->held, sizeof(Region));
}

/* The first pass, into the scratch's `narrowed`. It plans the second. */
static bool narrow(Canvas *canvas, const Picture *picture, Cut x, Cut y, int filter, size_t stride, Axis down[3]) {
    Scratch *scratch = canvas->scratch;
    int channels = picture->planes[0].channels, columns[2] = {0}, rows[2] = {0};
    Axis across;
    for (int c = 0; c < picture->count; c++) {
        const Plane *plane = &picture->planes[c];
        Region held = plane->held;
        if (c && same_grid(plane, plane - 1)) {
            down[c] = down[c - 1];
        } else {
            Span wide = span_of(x, plane->scale_x, held.left, held.right);
            Span high = span_of(y, plane->scale_y, held.top, held.bottom);
            if (!make_axis(&across, &scratch->across, wide, x.count, filter, x.reversed, columns) ||
                !make_axis(&down[c], &scratch->down[c], high, y.count, filter, y.reversed, rows))
                return false;
        }
        const uint8_t *corner =
            plane->bytes + (rows[0] - held.top) * plane->stride + (size_t)(columns[0] - held.left) * channels;
        Rows source = {corner, plane->end, plane->stride, rows[1] - rows[0], channels};
        uint8_t *narrowed = reserve(&scratch->narrowed[c], stride * (source.count + 1));
        if (!narrowed || !canvas->rows->across(scratch, &across, source, narrowed, stride)) return false;
    }
    return true;
}

Problem resize(Canvas *canvas, const Picture *picture, bool ycbcr, Cut x, Cut y, int filter, bool deliver) {
    Scratch *scratch = canvas->scratch;
    const RowCode *code = canvas->rows;
    const View *view = canvas->view;
    int width = x.count, channels = picture->planes[0].channels;
    size_t stride = ROUND_UP(width * channels, 32);
    Axis down[3];
    /* A row of each plane, and one of RGB bytes. */
    uint8_t *lines = reserve(&scratch->lines, 6 * stride);
    if (!lines || !narrow(canvas, picture, x, y, filter, stride, down)) return NO_MEMORY;
    if (!deliver && !renew(canvas, width, y.count, picture->count * channels)) return NO_MEMORY;
    /* Grey is YCbCr with no colour. */
    memset(lines + stride, 128, 2 * stride);
    for (int row = 0; row < y.count; row++) {
        if (deliver) {
            uint8_t *target = target_row(canvas, row), *rgb = view->table ? lines + 3 * stride : target;
            for (int c = 0; c < picture->count; c++)
                code->down(&down[c], row, scratch->narrowed[c].bytes, stride, channels == 3 ? rgb : lines + c * stride,
                           width * channels);
            if (channels == 1) code->to_rgb(lines, lines + stride, lines + 2 * stride, rgb, width);
            if (view->table) normalise(canvas, 0, 3, rgb, target);
            continue;
        }
        uint8_t *rgb[3];
        for (int c = 0; c < canvas->now.count; c++) rgb[c] = row_of(&canvas->now, c, row);
        for (int c = 0; c < picture->count; c++)
            code->down(&down[c], row, scratch->narrowed[c].bytes, stride,
                       ycbcr || channels == 3 ? lines + c * stride : rgb[c], width * channels);
        if (ycbcr) code->to_planes(lines, lines + stride, lines + 2 * stride, rgb, width);
        if (channels == 3) canvas->loops->split(lines, rgb[0], rgb[1], rgb[2], width);
    }
    return NULL;
}
