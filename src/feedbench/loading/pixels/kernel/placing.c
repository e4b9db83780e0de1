/* Crops, flips and pads, and turns a picture upright. All of that, and resizing by the nearest pixel, only picks
 * pixels, by one map for the columns and one for the rows. resize.c does the other filters. */
#include <math.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "operations.h"

#define MOST_SIDE 65535
#define MOST_PIXELS (1 << 28)
#define MOST_RESIZED_SIDE (1 << 24)
/* A flip has a bit for each of these. They differ only for the nearest pixel, which is not symmetric. */
enum { AFTER_RESIZING = 1, BEFORE_RESIZING = 2 };

static bool transposed(const Picture *picture) { return picture->orientation >= 5; }

/* Whether an upright direction runs against the stored one that it comes from. */
static bool mirrored(const Picture *picture, int axis) {
    static const uint8_t AXES[9] = {[2] = 1, [3] = 3, [4] = 2, [6] = 1, [7] = 3, [8] = 2};
    return AXES[picture->orientation] >> axis & 1;
}

static int upright_side(const Picture *picture, int axis) {
    return axis != transposed(picture) ? picture->height : picture->width;
}

static bool possible_size(const double size[2]) {
    return whole(size[0], 1, MOST_SIDE) && whole(size[1], 1, MOST_SIDE) && size[0] * size[1] <= MOST_PIXELS;
}

Problem read_new_canvas(const NewCanvas *canvas, const View *view, uint8_t fill[3]) {
    int64_t value = canvas->mask_fill;
    for (int c = 0; c < 3; c++) fill[c] = view->mask ? (value >> 8 * c & 255) : MIN(MAX(canvas->fill[c], 0), 255);
    if (view->mask && !whole(canvas->mask_fill, 0, view->item_bytes == 1 ? 255 : 65535))
        return "the fill does not fit in the mask's type";
    return possible_size(canvas->size) && whole(canvas->filter, NEAREST, TORCH_BILINEAR) ? NULL : BAD_ROW;
}

int planes_with_fill(const Canvas *canvas, int count, const uint8_t fill[3]) {
    if (canvas->view->mask) return MIN(canvas->view->item_bytes, 2);
    return fill[0] != fill[1] || fill[0] != fill[2] ? 3 : count;
}

/* Which of `size` pixels shows at `at`, which may lie beyond them; or -1 for the fill. */
static inline int padded(int at, int size, int padding) {
    if (at >= 0 && at < size) return at;
    if (padding == PAD_CONSTANT) return -1;
    if (padding == PAD_EDGE || size == 1) return at < 0 ? 0 : size - 1;
    int period = padding == PAD_REFLECT ? 2 * size - 2 : 2 * size;
    at = (at % period + period) % period;
    return at < size ? at : period - at - (padding == PAD_SYMMETRIC);
}

/* The first and the last pixel of the resized box that show on the canvas. If none does, any one. */
static void find_shown(const Placement *placement, int axis, int shown[2]) {
    int size = placement->to_length[axis], first = -placement->to_start[axis],
        stop = first + placement->canvas.size[axis];
    bool reflects = placement->padding >= PAD_REFLECT;
    shown[0] = reflects ? size : MIN(MAX(first, 0), size - 1);
    shown[1] = reflects ? 0 : MIN(MAX(stop - 1, 0), size - 1);
    for (int at = first; reflects && at < stop; at++) {
        int from = padded(at, size, placement->padding);
        shown[0] = MIN(shown[0], from);
        shown[1] = MAX(shown[1], from);
    }
}

Problem plan_placement(const Placement *placement, const Picture *picture, Cut cuts[2]) {
    if (!possible_size(placement->canvas.size) || !whole(placement->canvas.filter, NEAREST, TORCH_NEAREST) ||
        !whole(placement->padding, PAD_CONSTANT, PAD_SYMMETRIC) || picture->orientation < 0 || picture->orientation > 8)
        return BAD_ROW;
    for (int axis = 0; axis < 2; axis++) {
        double start = placement->start[axis], length = placement->length[axis], size = placement->to_length[axis];
        int side = upright_side(picture, axis), shown[2];
        if (!whole(size, 1, MOST_RESIZED_SIDE) ||
            !whole(placement->to_start[axis], -MOST_RESIZED_SIDE, MOST_RESIZED_SIDE) ||
            !whole(placement->flip[axis], 0, AFTER_RESIZING | BEFORE_RESIZING))
            return BAD_ROW;
        if (start < 0 || start >= side || length < 1e-3 || start + length > side + 1e-3)
            return "its crop lies outside it";
        find_shown(placement, axis, shown);
        bool reversed = placement->flip[axis] == AFTER_RESIZING || placement->flip[axis] == BEFORE_RESIZING;
        Cut cut = {start, length, 0, INFINITY, shown[1] - shown[0] + 1, reversed};
        if (placement->crops_first) cut.low = start, cut.high = start + length;
        if (cut.count < size) {
            cut.start += (reversed ? size - 1 - shown[1] : shown[0]) * length / size;
            cut.length = cut.count * length / size;
        }
        if (mirrored(picture, axis))
            cut = (Cut){side - cut.start - cut.length,
                        cut.length,
                        MAX(side - cut.high, 0),
                        side - cut.low,
                        cut.count,
                        !reversed};
        cuts[axis != transposed(picture)] = cut;
    }
    return NULL;
}

int *reserve_maps(Canvas *canvas, int width, int height) {
    /* With room for one direction's nearest pixels, which are never more than the canvas has. */
    return reserve(&canvas->scratch->maps, 2 * (width + height) * sizeof(int));
}

/* Bytes to pick from. The steps lead to the next column, row and plane of the upright picture. */
typedef struct {
    const uint8_t *bytes;
    ptrdiff_t steps[3];
    int count;
} Source;

static inline void pick_row(const uint8_t *from, ptrdiff_t step, const int *map, uint8_t *restrict to, int count) {
    for (int x = 0; x < count; x++) to[x] = from[map[x] * step];
}

#ifdef __SSE2__
/* Makes columns of rows, in squares of 16 bytes a side, of which the last may overlap its neighbour. Interleaving the
 * first eight vectors with the last eight, four times over, transposes a square. False if the plane is too small. */
static bool pick_turned(const uint8_t *from, ptrdiff_t step, const int *map, uint8_t *to, size_t stride, int width,
                        int height) {
    if (width < 16 || height < 16) return false;
    for (int top = 0; top < height; top += 16)
        for (int left = 0; left < width; left += 16) {
            int x = MIN(left, width - 16), y = MIN(top, height - 16);
            __m128i square[16], mixed[16];
            for (int i = 0; i < 16; i++) square[i] = _mm_loadu_si128((const __m128i *)(from + map[x + i] * step + y));
            for (int round = 0; round < 4; round++) {
                for (int i = 0; i < 8; i++) {
                    mixed[2 * i] = _mm_unpacklo_epi8(square[i], square[i + 8]);
                    mixed[2 * i + 1] = _mm_unpackhi_epi8(square[i], square[i + 8]);
                }
                memcpy(square, mixed, sizeof square);
            }
            for (int i = 0; i < 16; i++) _mm_storeu_si128((__m128i *)(to + (y + i) * stride + x), square[i]);
        }
    return true;
}
#else
#define pick_turned(...) false
#endif

static Problem pick(Canvas *canvas, Source source, const int *maps, int width, int height, const uint8_t fill[3]) {
    const int *rows = maps + width;
    int first = 0, stop = width;
    while (first < stop && maps[first] < 0) first++;
    while (first < stop && maps[stop - 1] < 0) stop--;
    bool in_order = source.steps[0] == 1, reversed = in_order;
    bool filled = stop - first < width || rows[0] < 0 || rows[height - 1] < 0;
    for (int x = first + 1; x < stop; x++) {
        in_order &= maps[x] == maps[x - 1] + 1;
        reversed &= maps[x] == maps[x - 1] - 1;
    }
    bool only_turned = source.steps[1] == 1 && !filled;
    for (int y = 1; only_turned && y < height; y++) only_turned = rows[y] == rows[y - 1] + 1;
    int count = filled || canvas->view->mask ? planes_with_fill(canvas, source.count, fill) : source.count;
    if (count < source.count) return "its values do not fit in the mask's type";
    if (!renew(canvas, width, height, count)) return NO_MEMORY;
    for (int c = 0; c < canvas->now.count; c++) {
        if (filled) memset(row_of(&canvas->now, c, 0), fill[c], canvas->now.plane_bytes);
        if (only_turned && c < source.count &&
            pick_turned(source.bytes + c * source.steps[2] + rows[0], source.steps[0], maps, row_of(&canvas->now, c, 0),
                        canvas->now.stride, width, height))
            continue;
        for (int y = 0; y < height && first < stop; y++) {
            if (rows[y] < 0) continue;
            const uint8_t *from = source.bytes + MIN(c, source.count - 1) * source.steps[2] + rows[y] * source.steps[1];
            uint8_t *to = row_of(&canvas->now, c, y) + first;
            if (c >= source.count && canvas->view->mask)
                memset(to, 0, stop - first);
            else if (y && rows[y] == rows[y - 1])
                memcpy(to, to - canvas->now.stride, stop - first);
            else if (in_order)
                memcpy(to, from + maps[first], stop - first);
            else if (reversed)
                canvas->loops->reverse(from + maps[first], to, stop - first);
            else if (source.steps[0] == 1)
                pick_row(from, 1, maps + first, to, stop - first);
            else
                pick_row(from, source.steps[0], maps + first, to, stop - first);
        }
    }
    return NULL;
}

static Source source_of(const Planes *planes, bool turned) {
    ptrdiff_t stride = planes->stride;
    return (Source){planes->bytes, {turned ? stride : 1, turned ? 1 : stride, planes->plane_bytes}, planes->count};
}

Problem rearrange(Canvas *canvas, int *maps, int width, int height, const uint8_t fill[3]) {
    return pick(canvas, source_of(&canvas->now, false), maps, width, height, fill);
}

Problem flip(Canvas *canvas, bool across, bool down) {
    if (!across && !down) return NULL;
    int width = canvas->now.width, height = canvas->now.height, *maps = reserve_maps(canvas, width, height);
    if (!maps) return NO_MEMORY;
    for (int x = 0; x < width; x++) maps[x] = across ? width - 1 - x : x;
    for (int y = 0; y < height; y++) maps[width + y] = down ? height - 1 - y : y;
    return rearrange(canvas, maps, width, height, (uint8_t[3]){0});
}

/* The upright picture's pixel for each of the resized box's pixels from shown[0] to shown[1]. */
static void find_nearest(const Placement *placement, int axis, int filter, const int shown[2], int *found) {
    int size = placement->to_length[axis], flips = placement->flip[axis], count = shown[1] - shown[0] + 1;
    double start = placement->start[axis], length = placement->length[axis], step = length / size;
    int low = start, high = MAX((int)ceil(start + length - 1e-6) - 1, low);
    int first = flips & AFTER_RESIZING ? size - 1 - shown[1] : shown[0];
    /* Pillow adds up its steps, and torch multiplies in single precision. That decides between two equally near. */
    double at = start - low + step / 2;
    for (int i = 0; filter == NEAREST && i < first; i++) at += step;
    for (int i = 0; i < count; i++, at += step) {
        int pixel = MIN((int)(filter == NEAREST ? at : start - low + (float)length / size * (first + i)), high - low);
        found[flips & AFTER_RESIZING ? count - 1 - i : i] = flips & BEFORE_RESIZING ? high - pixel : low + pixel;
    }
}

/* An RGB crop that has its size already, as `eval` takes from `raw-256`, is only copied. */
static void copy_rows(const Canvas *canvas, const Plane *plane, int left, int top) {
    const uint8_t *row = plane->bytes + (top - plane->held.top) * plane->stride + 3 * (size_t)(left - plane->held.left);
    for (int y = 0; y < canvas->view->height; y++, row += plane->stride) {
        if (canvas->view->table)
            normalise(canvas, 0, 3, row, target_row(canvas, y));
        else
            memcpy(target_row(canvas, y), row, 3 * canvas->view->width);
    }
}

static bool keeps_pixels(Cut cut) { return cut.length == cut.count && cut.start == floor(cut.start); }

static Picture picture_of(const Planes *planes) {
    Picture picture = {.count = planes->count, .width = planes->width, .height = planes->height};
    for (int c = 0; c < planes->count; c++)
        picture.planes[c] = (Plane){row_of(planes, c, 0),
                                    row_of(planes, planes->count, 0) + 64,
                                    planes->stride,
                                    1,
                                    {0, 0, planes->width, planes->height},
                                    1,
                                    1};
    return picture;
}

Problem place(Canvas *canvas, const Placement *placement, const Picture *given, bool *deliver) {
    const View *view = canvas->view;
    const Picture picture = given ? *given : picture_of(&canvas->now);
    const Plane *plane = picture.planes;
    Cut cuts[2];
    uint8_t fill[3];
    Problem problem = read_new_canvas(&placement->canvas, view, fill);
    if (!problem) problem = plan_placement(placement, &picture, cuts);
    if (problem) return problem;
    int filter = view->mask ? TORCH_NEAREST : placement->canvas.filter, shown[2][2];
    int sides[2] = {placement->canvas.size[0], placement->canvas.size[1]};
    bool ycbcr = given && picture.count == 3, nearest = filter == NEAREST || filter == TORCH_NEAREST;
    bool pickable = !ycbcr && plane->scale_x == 1 && plane->scale_y == 1, turned = transposed(&picture),
         covers = !turned;
    bool unscaled = pickable && keeps_pixels(cuts[0]) && keeps_pixels(cuts[1]);
    if (view->mask ? ycbcr || plane->channels == 3 : plane->channels == 2)
        return view->mask ? "it has colours, and a mask must have one value for each pixel"
                          : "it is a mask, not a picture";
    for (int axis = 0; axis < 2; axis++)
        covers &=
            placement->to_start[axis] <= 0 && placement->to_start[axis] + placement->to_length[axis] >= sides[axis];
    *deliver &= covers && !nearest && sides[0] == view->width && sides[1] == view->height;
    if (*deliver) choose_channels(canvas, 0, 3);
    if (*deliver && unscaled && plane->channels == 3 && !cuts[0].reversed && !cuts[1].reversed) {
        copy_rows(canvas, plane, cuts[0].start, cuts[1].start);
        return NULL;
    }
    if (*deliver || (covers && !nearest && !unscaled))
        return resize(canvas, &picture, ycbcr, cuts[0], cuts[1], filter, *deliver);

    /* The maps lead to the pixels of `held`: those of the picture itself, or of a canvas that is made first. */
    Source source = {plane->bytes, {0, 0, given ? 1 : canvas->now.plane_bytes}, picture.count * plane->channels};
    source.steps[turned] = plane->channels;
    source.steps[!turned] = plane->stride;
    Region held = plane->held;
    nearest |= unscaled;
    if (nearest && !pickable) {
        if (!possible_size((double[]){picture.width, picture.height}))
            return "it is too large to be resized by the nearest pixel";
        held = (Region){0, 0, picture.width, picture.height};
        cuts[0] = (Cut){0, held.right, 0, INFINITY, held.right, false};
        cuts[1] = (Cut){0, held.bottom, 0, INFINITY, held.bottom, false};
    }
    if (!nearest || !pickable) {
        if ((problem = resize(canvas, &picture, ycbcr, cuts[0], cuts[1], nearest ? BILINEAR : filter, false)))
            return problem;
        source = source_of(&canvas->now, turned);
    }
    int *maps = reserve_maps(canvas, sides[0], sides[1]), *map = maps;
    if (!maps) return NO_MEMORY;
    for (int axis = 0; axis < 2; map += sides[axis++]) {
        int *found = maps + sides[0] + sides[1], side = upright_side(&picture, axis);
        int low = axis != turned ? held.top : held.left, high = axis != turned ? held.bottom : held.right;
        int start = placement->to_start[axis], size = placement->to_length[axis], padding = placement->padding;
        find_shown(placement, axis, shown[axis]);
        if (nearest) find_nearest(placement, axis, filter == TORCH_NEAREST ? filter : NEAREST, shown[axis], found);
        for (int i = 0; i < sides[axis]; i++) {
            int at = padded(i - start, size, padding);
            if (at >= 0) at -= shown[axis][0];
            if (at >= 0 && nearest)
                at = MIN(MAX(mirrored(&picture, axis) ? side - 1 - found[at] : found[at], low), high - 1) - low;
            map[i] = at;
        }
    }
    return pick(canvas, source, maps, sides[0], sides[1], fill);
}
