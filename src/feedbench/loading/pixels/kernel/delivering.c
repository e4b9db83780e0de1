/* Writes a finished canvas to its place in the batch, as bytes or through the table, and erases there. */
#include <math.h>

#include "operations.h"

#define ROWS_AHEAD 6
/* Runs a statement with `Item` as the type of the view's values. */
#define WITH_ITEM(view, ...)                                                \
    switch ((view)->item_bytes) {                                           \
    case 1: { typedef uint8_t Item; __VA_ARGS__; } break;                   \
    case 2: { typedef uint16_t Item; __VA_ARGS__; } break;                  \
    case 4: { typedef uint32_t Item; __VA_ARGS__; } break;                  \
    default: { typedef uint64_t Item; __VA_ARGS__; }                        \
    }

/* The rows of a planar target are counted on through its channels. */
uint8_t *target_row(const Canvas *canvas, int y) {
    const View *view = canvas->view;
    size_t bytes = (size_t)(view->planar ? 1 : view->channels) * view->width * view->item_bytes;
    uint8_t *row = canvas->target + y * bytes;
    /* The batch is in no cache, and each store would otherwise wait for its line. */
    for (size_t x = 0; x < bytes; x += 64) __builtin_prefetch(row + ROWS_AHEAD * bytes + x, 1);
    return row;
}

void choose_channels(Canvas *canvas, int first, int count) {
    const float(*table)[TABLE_COLUMNS] = canvas->view->table;
    for (int i = 0; table && canvas->view->item_bytes == 4 && i < SCALING_RUN; i += count)
        for (int c = 0; c < count; c++) {
            canvas->scaling.means[i + c] = table[first + c][256];
            canvas->scaling.spreads[i + c] = table[first + c][257];
        }
}

#define LOOK_UP(count)                                                    \
    const Item *table = (const Item *)view->table + first * TABLE_COLUMNS; \
    for (int x = 0; x < total; x += count)                                \
        for (int c = 0; c < count; c++) ((Item *)target)[x + c] = table[c * TABLE_COLUMNS + bytes[x + c]]

void normalise(const Canvas *canvas, int first, int count, const uint8_t *restrict bytes, uint8_t *restrict target) {
    const View *view = canvas->view;
    int total = count * view->width;
    /* Single precision is quicker to work out than to look up, and gives the table's very values. */
    if (view->item_bytes == 4) {
        canvas->loops->normalise(bytes, &canvas->scaling, (float *)target, total);
    } else if (count == 3) {
        WITH_ITEM(view, LOOK_UP(3))
    } else {
        WITH_ITEM(view, LOOK_UP(1))
    }
}

static void widen_mask(const View *view, const Planes *planes, int y, uint8_t *restrict target) {
    const uint8_t *lower = row_of(planes, 0, y), *upper = row_of(planes, planes->count - 1, y);
    int width = view->width;
    WITH_ITEM(view, for (int x = 0; x < width; x++) ((Item *)target)[x] = lower[x] | upper[x] << 8)
}

Problem deliver(Canvas *canvas) {
    const View *view = canvas->view;
    const Planes *now = &canvas->now;
    int next = now->count > 1, together = view->planar ? 1 : view->channels;
    uint8_t *line = reserve(&canvas->scratch->lines, 3 * view->width);
    if (!line) return NO_MEMORY;
    for (int c = 0; c < view->channels; c += together) {
        choose_channels(canvas, c, together);
        for (int y = 0; y < view->height; y++) {
            uint8_t *target = target_row(canvas, c * view->height + y), *bytes = row_of(now, c * next, y);
            if (together == 3)
                canvas->loops->join(bytes, row_of(now, next, y), row_of(now, 2 * next, y), view->table ? line : target, view->width);
            if (view->table)
                normalise(canvas, c, together, together == 3 ? line : bytes, target);
            else if (view->mask)
                widen_mask(view, now, y, target);
            else if (together == 1)
                memcpy(target, bytes, view->width);
        }
    }
    return NULL;
}

bool clip_rectangle(const double *rectangle, int width, int height, Region *part) {
    for (int n = 0; n < 4; n++)
        if (!whole(rectangle[n], n < 2 ? -0x1p24 : 0, 0x1p24)) return false;
    int left = rectangle[0], top = rectangle[1], right = left + rectangle[2], bottom = top + rectangle[3];
    *part = (Region){MIN(MAX(left, 0), width), MAX(top, 0), MIN(MAX(right, 0), width), MIN(bottom, height)};
    return true;
}

/* A value's bits in the view's type, rounded to the nearest. */
static inline uint64_t bits_of(const View *view, double value) {
    union { double value; uint64_t bits; } wide = {value};
    union { float value; uint32_t bits; } single = {value};
    if (view->item_bytes > 2) return view->item_bytes == 8 ? wide.bits : single.bits;
    if (view->bfloat) return (single.bits + 0x7FFF + (single.bits >> 16 & 1)) >> 16;
    uint32_t sign = single.bits >> 16 & 0x8000, size = single.bits & 0x7FFFFFFF;
    /* Under 2^-14, half precision counts in steps of 2^-24. Above, it has 13 bits fewer and a lower exponent. */
    if (size < 113 << 23) return sign | lrintf(fabsf(single.value) * 0x1p24f);
    return sign | MIN((size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13, 0x7C00);
}

Problem erase(const Canvas *canvas, int op, const double *arguments) {
    const View copy = *canvas->view, *view = &copy;
    Region part;
    if (!clip_rectangle(arguments, view->width, view->height, &part) || (op == NOISE && !whole(arguments[4], 0, 0x1p32)))
        return BAD_ROW;
    size_t step = view->planar ? 1 : view->channels, seed = op == NOISE ? arguments[4] : 0;
    for (int c = 0; c < view->channels; c++) {
        uint64_t constant = op == NOISE ? 0 : bits_of(view, arguments[4 + c]);
        for (int y = part.top; y < part.bottom; y++) {
            size_t place = ((size_t)c * view->height + y) * view->width;
            size_t first = view->planar ? place : (size_t)y * view->width * step + c;
            WITH_ITEM(view, for (int x = part.left; x < part.right; x++) ((Item *)canvas->target)[first + x * step] =
                                op == NOISE ? bits_of(view, view->noise[(seed + place + x) % NOISE_VALUES]) : constant)
        }
    }
    return NULL;
}
