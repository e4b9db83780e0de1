/* Runs a sample's rows of operations. No number in a row is trusted. */
#include <math.h>

#include "operations.h"

static const uint8_t ARGUMENT_COUNTS[OP_COUNT] = {
    [PLACE] = sizeof(Placement) / sizeof(double), [AFFINE] = sizeof(Affine) / sizeof(double), [FLIP] = 2,
    [BRIGHTNESS] = 1, [CONTRAST] = 1, [SATURATION] = 1, [SHARPNESS] = 1, [HUE] = 1, [TORCH_HUE] = 1, [POSTERIZE] = 1,
    [SOLARIZE] = 1, [SOLARIZE_ADD] = 2, [BOX_BLUR] = 1, [GAUSSIAN_BLUR] = 4, [CHANNELS] = 3, [FILL] = 7, [ERASE] = 7,
    [NOISE] = 5,
};

/* A place in a row. `op` is 0 at its end, and -1 at numbers that are no operation. */
typedef struct {
    int op;
    const double *arguments, *end;
} Step;

static Step next_step(Step step) {
    const double *at = step.arguments + ARGUMENT_COUNTS[step.op];
    while (at < step.end && !*at) at++;
    if (at == step.end) return (Step){0, at, at};
    bool valid = whole(*at, 1, OP_COUNT - 1) && ARGUMENT_COUNTS[(int)*at] < step.end - at;
    for (int n = 1; valid && n <= ARGUMENT_COUNTS[(int)*at]; n++) valid = fabs(at[n]) <= 0x1p32;
    return (Step){valid ? (int)*at : -1, at + 1, step.end};
}

static Step first_step(const View *view, int number) {
    const double *row = view->rows + (size_t)number * view->row_length;
    return next_step((Step){0, row, row + view->row_length});
}

Problem plan_views(const Job *job, int number, int width, int height, int orientation, Needs *needs) {
    const Picture picture = {.width = width, .height = height, .orientation = orientation};
    int sides[2] = {width, height}, from[2] = {width - 1, height - 1}, to[2] = {1, 1};
    double room = 8;
    bool as_planes = true;
    for (int v = 0; v < job->view_count; v++) {
        Step step = first_step(&job->views[v], number);
        const Placement *placement = (const Placement *)step.arguments;
        Cut cuts[2];
        Problem problem = step.op == PLACE ? plan_placement(placement, &picture, cuts) : BAD_ROW;
        if (problem) return problem;
        int filter = job->views[v].mask ? TORCH_NEAREST : placement->canvas.filter;
        bool exact = placement->exact || filter == NEAREST || filter == TORCH_NEAREST;
        for (int axis = 0; axis < 2; axis++) {
            Cut cut = cuts[axis];
            /* Colour planes are often half as fine. */
            double scale = cut.length / cut.count, reach = filter_reach(filter) * MAX(scale, 2);
            from[axis] = MIN(from[axis], (int)MAX(MAX(cut.start - reach, cut.low), 0));
            to[axis] = MAX(to[axis], (int)MIN(ceil(MIN(cut.start + cut.length + reach, cut.high)), sides[axis]));
            /* The decoder's filter is a box, so the last factor of 1.5 is left to the resize. */
            room = MIN(room, exact ? 1 : scale / 1.5);
        }
        as_planes &= !exact;
    }
    Region wanted = {from[0], from[1], MAX(to[0], from[0] + 1), MAX(to[1], from[1] + 1)};
    *needs = (Needs){wanted, room >= 8 ? 8 : room >= 4 ? 4 : room >= 2 ? 2 : 1, as_planes};
    return NULL;
}

static bool changes_canvas(const View *view, int op) { return view->mask ? op <= FLIP : op < ERASE; }

static Problem run_step(Canvas *canvas, int op, const double *arguments) {
    bool colour = op > FLIP && op != SHARPNESS && op != BOX_BLUR && op != GAUSSIAN_BLUR;
    if (colour) return recolour(canvas, op, arguments);
    apply_tables(canvas);
    switch (op) {
    case PLACE: return place(canvas, (const Placement *)arguments, NULL, &(bool){false});
    case AFFINE: return warp(canvas, (const Affine *)arguments);
    case FLIP: return flip(canvas, arguments[0], arguments[1]);
    case SHARPNESS: return sharpen(canvas, arguments[0]);
    case BOX_BLUR: return box_blur(canvas, arguments[0]);
    default: return gaussian_blur(canvas, arguments, arguments + 2);
    }
}

static Problem draw(Canvas *canvas, Step first, const Picture *picture) {
    const View *view = canvas->view;
    if (first.op != PLACE) return BAD_ROW;
    /* A crop with nothing to follow goes straight to the target. */
    bool direct = view->channels == 3 && !view->planar && !view->mask;
    for (Step step = next_step(first); step.op; step = next_step(step)) {
        if (step.op < 0) return BAD_ROW;
        direct &= !changes_canvas(view, step.op);
    }
    Problem problem = place(canvas, (const Placement *)first.arguments, picture, &direct);
    if (!direct) {
        for (Step step = next_step(first); step.op && !problem; step = next_step(step))
            if (changes_canvas(view, step.op)) problem = run_step(canvas, step.op, step.arguments);
        if (!problem && view->channels == 1 && !view->mask) problem = recolour(canvas, TO_GREY, NULL);
        if (problem) return problem;
        if (canvas->now.width != view->width || canvas->now.height != view->height)
            return "its recipe gives it another size than the batch has";
        apply_tables(canvas);
        problem = deliver(canvas);
    }
    for (Step step = next_step(first); view->table && step.op && !problem; step = next_step(step))
        if (step.op >= ERASE) problem = erase(canvas, step.op, step.arguments);
    return problem;
}

Problem draw_views(Scratch *scratch, const Job *job, int number, const Picture *picture) {
    bool portable = job->portable || !avx2_code();
    Problem problem = NULL;
    for (int v = 0; !problem && v < job->view_count; v++) {
        const View *view = &job->views[v];
        size_t bytes = (size_t)view->channels * view->height * view->width * view->item_bytes;
        Canvas canvas = {scratch, portable ? &PORTABLE : avx2_code(), portable ? &PORTABLE_LOOPS : avx2_loops(), view,
                         .target = view->target + number * bytes};
        problem = draw(&canvas, first_step(view, number), picture);
    }
    return problem;
}
