/* One sample, from its stored bytes to its place in each view. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "kernel.h"

/* One call of madvise fetches no more than the disk's read-ahead size. */
#define FETCH_BYTES (1 << 17)

static Problem read_file(Scratch *scratch, const char *path, size_t *length) {
    struct stat facts;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return strerror(errno);
    Problem problem = fstat(file, &facts) ? strerror(errno) : reserve(&scratch->file, facts.st_size) ? NULL : NO_MEMORY;
    for (*length = 0; !problem && *length < (size_t)facts.st_size;) {
        ssize_t got = read(file, scratch->file.bytes + *length, facts.st_size - *length);
        if (got > 0)
            *length += got;
        else if (!got || errno != EINTR)
            problem = got ? strerror(errno) : "the file shrank while it was read";
    }
    close(file);
    return problem;
}

static void fetch(uintptr_t start, uintptr_t stop) {
    for (uintptr_t at = start - start % sysconf(_SC_PAGESIZE); at < stop; at += FETCH_BYTES)
        madvise((void *)at, MIN(FETCH_BYTES, stop - at), MADV_WILLNEED);
}

static bool lies_within(const Box *box, const Sample *sample) {
    return box->left >= 0 && box->top >= 0 && box->width > 0 && box->height > 0 && box->left < sample->width &&
           box->top < sample->height && box->width <= sample->width && box->height <= sample->height;
}

/* How far beyond a crop its filter looks. A named filter gets Pillow's colours, which depend on their neighbours. */
static double margin(const View *view, double length, int size) {
    double reach = view->crops_first ? 0 : filter_reach(view->filter) * MAX(length / size, 2);
    return reach + (view->filter == AUTO ? 0 : 2);
}

/* Decodes what the views need, and shrinks it as decoding.allowed_shrink says. */
static Problem decode_for_views(Scratch *scratch, Jpeg jpeg, bool tiled, const Job *job, const Box *boxes,
                                Picture *out) {
    Region wanted = {jpeg.covered.right, jpeg.covered.bottom, 0, 0};
    double room = 8;
    bool as_planes = true;
    for (int v = 0; v < job->view_count; v++) {
        const View *view = &job->views[v];
        const Box *box = &boxes[v];
        double x = margin(view, box->width, view->width), y = margin(view, box->height, view->height);
        wanted.left = MIN(wanted.left, (int)MAX(box->left - x, 0));
        wanted.top = MIN(wanted.top, (int)MAX(box->top - y, 0));
        wanted.right = MAX(wanted.right, (int)MIN(ceil(box->left + box->width + x), jpeg.covered.right));
        wanted.bottom = MAX(wanted.bottom, (int)MIN(ceil(box->top + box->height + y), jpeg.covered.bottom));
        room = MIN(room, MIN(box->width / view->width, box->height / view->height) / 1.5);
        as_planes &= view->filter == AUTO;
    }
    Problem problem = tiled ? cut_tiles(scratch, &jpeg, wanted) : NULL;
    int shrink = room >= 8 ? 8 : room >= 4 ? 4 : room >= 2 ? 2 : 1;
    return problem ? problem : decode_jpeg(scratch, jpeg, wanted, shrink, as_planes, out);
}

/* Raw samples are the tail of their file, which some stores keep without its header. */
static Problem find_planes(const uint8_t *content, size_t length, const Sample *sample, Picture *out) {
    size_t width = sample->width, height = sample->height, wide = DIVIDE_UP(width, 2), high = DIVIDE_UP(height, 2);
    size_t bytes = sample->format == RAW ? 3 * width * height : width * height + 2 * wide * high;
    if (length < bytes) return "it has fewer bytes than its pixels need";
    const uint8_t *end = content + length, *start = end - bytes;
    int channels = sample->format == RAW ? 3 : 1;
    *out = (Picture){{{start, end, channels * width, channels, {0, 0, width, height}, 1, 1}}, channels == 3 ? 1 : 3};
    for (int c = 1; c < out->count; c++)
        out->planes[c] = (Plane){end - (3 - c) * wide * high, end, wide, 1, {0, 0, wide, high}, 0.5, 0.5};
    return NULL;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

Problem render(Scratch *scratch, const Job *job, int number, double *decode_s) {
    const Sample *sample = &job->samples[number];
    const Box *boxes = job->boxes + (size_t)number * job->view_count;
    bool jpeg = sample->format == JPEG || sample->format == TILED;
    bool possible = MAX(sample->width, sample->height) <= (jpeg ? 65535 : 1 << 28) && job->lengths[number] >= 0;
    for (int v = 0; v < job->view_count; v++) possible &= lies_within(&boxes[v], sample);
    if (!possible) return "the catalogue gives it an impossible size";

    const uint8_t *content = (const uint8_t *)(uintptr_t)job->addresses[number];
    size_t length = job->lengths[number];
    Problem problem = NULL;
    if (job->files) {
        if ((problem = read_file(scratch, (const char *)content, &length))) return problem;
        content = scratch->file.bytes;
    } else if (job->uncached) {
        fetch((uintptr_t)content, (uintptr_t)content + length);
    }
    Picture picture;
    if (jpeg) {
        double started = now();
        Jpeg whole = {content, length, {0, 0, sample->width, sample->height}};
        problem = decode_for_views(scratch, whole, sample->format == TILED, job, boxes, &picture);
        *decode_s += now() - started;
    } else {
        problem = find_planes(content, length, sample, &picture);
    }
    for (int v = 0; !problem && v < job->view_count; v++) {
        const View *view = &job->views[v];
        size_t bytes = (size_t)3 * view->height * view->width * job->item_bytes;
        problem = resize(scratch, &picture, &boxes[v], view, job, view->target + number * bytes);
    }
    return problem;
}
