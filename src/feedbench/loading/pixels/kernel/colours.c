/* The operations that change each pixel by itself, with Pillow's arithmetic. A grey canvas stays one plane while it
 * can. */
#include <math.h>

#include "operations.h"

/* Bytes that pass through several loops while they are in the first cache. */
#define RUN 4096
#define MOST_FACTOR 1e6

void apply_tables(Canvas *canvas) {
    for (int c = 0; canvas->pending && c < canvas->now.count; c++)
        canvas->loops->look_up(canvas->tables[c], row_of(&canvas->now, c, 0), canvas->now.plane_bytes);
    canvas->pending = false;
}

static void grey_of(const Canvas *canvas, const Planes *planes, size_t first, uint8_t *target, size_t count) {
    const uint8_t *red = planes->bytes + first;
    canvas->loops->grey(red, red + planes->plane_bytes, red + 2 * planes->plane_bytes, target, count);
}

static int mean_grey(const Canvas *canvas) {
    const Planes *now = &canvas->now;
    uint8_t grey[RUN];
    uint64_t total = 0;
    for (int y = 0; y < now->height; y++)
        for (int x = 0; x < now->width; x += RUN) {
            int count = MIN(RUN, now->width - x);
            if (now->count == 3) grey_of(canvas, now, y * now->stride + x, grey, ROUND_UP(count, 32));
            total += canvas->loops->sum(now->count == 3 ? grey : row_of(now, 0, y) + x, count);
        }
    return (double)total / ((size_t)now->width * now->height) + 0.5;
}

static void stretch_table(const Canvas *canvas, int c, uint8_t table[256]) {
    uint8_t range[2] = {255, 0};
    for (int y = 0; y < canvas->now.height; y++)
        canvas->loops->extremes(row_of(&canvas->now, c, y), canvas->now.width, range);
    if (range[1] <= range[0]) return;
    double scale = 255.0 / (range[1] - range[0]), offset = -range[0] * scale;
    for (int v = 0; v < 256; v++) table[v] = clamped(v * scale + offset);
}

static void equalising_table(const Planes *planes, int c, uint8_t table[256]) {
    /* Neighbours are often equal, and with one histogram each count would wait for the one before. */
    uint32_t counts[4][256] = {0}, last = 0;
    for (int y = 0; y < planes->height; y++) {
        const uint8_t *row = row_of(planes, c, y);
        int x = 0;
        for (; x + 4 <= planes->width; x += 4)
            for (int n = 0; n < 4; n++) counts[n][row[x + n]]++;
        for (; x < planes->width; x++) counts[0][row[x]]++;
    }
    for (int v = 0; v < 256; v++) {
        counts[0][v] += counts[1][v] + counts[2][v] + counts[3][v];
        if (counts[0][v]) last = counts[0][v];
    }
    uint32_t step = ((uint32_t)planes->width * planes->height - last) / 255, below = step / 2;
    for (int v = 0; step && v < 256; below += counts[0][v++]) table[v] = MIN(below / step, 255);
}

/* Puts an operation's table after those that are pending. */
static Problem add_table(Canvas *canvas, int op, const double *arguments) {
    if ((op == POSTERIZE && !whole(arguments[0], 0, 8)) || (op == SOLARIZE_ADD && !whole(arguments[0], -255, 255)))
        return BAD_ROW;
    if (op == CONTRAST || op == AUTOCONTRAST || op == EQUALIZE) apply_tables(canvas);
    uint8_t table[256], base[256];
    if (op == BRIGHTNESS || op == CONTRAST) memset(base, op == CONTRAST ? mean_grey(canvas) : 0, 256);
    for (int c = 0; c < canvas->now.count; c++) {
        if (!c || op == AUTOCONTRAST || op == EQUALIZE) {
            for (int v = 0; v < 256; v++) table[v] = v;
            if (op == BRIGHTNESS || op == CONTRAST) canvas->loops->blend(base, arguments[0], table, 256);
            if (op == AUTOCONTRAST) stretch_table(canvas, c, table);
            if (op == EQUALIZE) equalising_table(&canvas->now, c, table);
            for (int v = 0; op == POSTERIZE && v < 256; v++) table[v] = v & 0xFF00 >> (int)arguments[0];
            for (int v = 0; op == INVERT && v < 256; v++) table[v] = 255 - v;
            for (int v = 255; op == SOLARIZE && v >= 0 && v >= arguments[0]; v--) table[v] = 255 - v;
            for (int v = 0; op == SOLARIZE_ADD && v < 256 && v < arguments[1]; v++)
                table[v] = clamped(v + arguments[0]);
        }
        if (canvas->pending)
            canvas->loops->look_up(table, canvas->tables[c], 256);
        else
            memcpy(canvas->tables[c], table, 256);
    }
    canvas->pending = true;
    return NULL;
}

static void saturate(Canvas *canvas, float factor) {
    const Planes *now = &canvas->now;
    uint8_t grey[RUN];
    for (size_t first = 0; first < now->plane_bytes; first += RUN) {
        size_t count = MIN(RUN, now->plane_bytes - first);
        grey_of(canvas, now, first, grey, count);
        for (int c = 0; c < 3; c++) canvas->loops->blend(grey, factor, row_of(now, c, 0) + first, count);
    }
}

static Problem take_channels(Canvas *canvas, const double sources[3]) {
    Planes old = canvas->now;
    if (!whole(sources[0], 0, 2) || !whole(sources[1], 0, 2) || !whole(sources[2], 0, 2)) return BAD_ROW;
    if (!renew(canvas, old.width, old.height, 3)) return NO_MEMORY;
    for (int c = 0; c < 3; c++)
        memcpy(row_of(&canvas->now, c, 0), row_of(&old, MIN(sources[c], old.count - 1), 0), old.plane_bytes);
    return NULL;
}

static Problem fill_rectangle(Canvas *canvas, const double *arguments) {
    Region part;
    uint8_t fill[3];
    if (!clip_rectangle(arguments, canvas->now.width, canvas->now.height, &part)) return BAD_ROW;
    for (int c = 0; c < 3; c++) fill[c] = MIN(MAX(arguments[4 + c], 0), 255);
    Problem problem =
        planes_with_fill(canvas, 1, fill) > canvas->now.count ? take_channels(canvas, (double[3]){0}) : NULL;
    for (int c = 0; !problem && c < canvas->now.count; c++)
        for (int y = part.top; y < part.bottom; y++)
            memset(row_of(&canvas->now, c, y) + part.left, fill[c], part.right - part.left);
    return problem;
}

Problem recolour(Canvas *canvas, int op, const double *arguments) {
    if (op <= TORCH_HUE && fabs(arguments[0]) > (op >= HUE ? 0.5 : MOST_FACTOR)) return BAD_ROW;
    if (op <= CONTRAST || (op >= INVERT && op <= EQUALIZE)) return add_table(canvas, op, arguments);
    Planes old = canvas->now;
    if (old.count == 1 && op != FILL) return NULL;
    apply_tables(canvas);
    uint8_t *r = old.bytes, *g = r + old.plane_bytes;
    switch (op) {
    case SATURATION: saturate(canvas, arguments[0]); return NULL;
    case HUE: canvas->loops->hue(r, g, g + old.plane_bytes, (int)(arguments[0] * 255), old.plane_bytes); return NULL;
    case TORCH_HUE: canvas->loops->torch_hue(r, g, g + old.plane_bytes, arguments[0], old.plane_bytes); return NULL;
    case CHANNELS: return take_channels(canvas, arguments);
    case FILL: return fill_rectangle(canvas, arguments);
    }
    if (!renew(canvas, old.width, old.height, 1)) return NO_MEMORY;
    grey_of(canvas, &old, 0, canvas->now.bytes, old.plane_bytes);
    return NULL;
}
