/* One sample, from its stored bytes to its place in each view. */
#include <errno.h>
#include <fcntl.h>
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

static Problem decode_needed(Scratch *scratch, Jpeg jpeg, bool tiled, Needs needs, Picture *out) {
    Problem problem = tiled ? cut_tiles(scratch, &jpeg, needs.wanted) : NULL;
    return problem ? problem : decode_jpeg(scratch, jpeg, needs.wanted, needs.shrink, needs.as_planes, out);
}

/* Raw samples are the tail of their file, which some stores keep without its header. */
static Problem find_planes(const uint8_t *content, size_t length, const Sample *sample, Picture *out) {
    size_t width = sample->width, height = sample->height, wide = DIVIDE_UP(width, 2), high = DIVIDE_UP(height, 2);
    int channels = sample->format == RAW ? 3 : 1;
    size_t bytes = channels * width * height + (sample->format == YUV ? 2 * wide * high : 0);
    if (length < bytes) return "it has fewer bytes than its pixels need";
    const uint8_t *end = content + length, *start = end - bytes;
    out->planes[0] = (Plane){start, end, channels * width, channels, {0, 0, width, height}, 1, 1};
    out->count = sample->format == YUV ? 3 : 1;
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
    Sample stored = job->samples[number], *sample = &stored;
    if (stored.orientation >= 5) stored = (Sample){stored.format, stored.height, stored.width, stored.orientation};
    if (stored.orientation < 0 || stored.orientation > 8) return "the catalogue gives it an impossible orientation";
    bool jpeg = sample->format == JPEG || sample->format == TILED;
    bool possible = MAX(sample->width, sample->height) <= (jpeg ? 65535 : 1 << 28) && job->lengths[number] >= 0;
    if (!possible || MIN(sample->width, sample->height) < 1) return "the catalogue gives it an impossible size";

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
        Needs needs;
        problem = plan_views(job, number, sample->width, sample->height, sample->orientation, &needs);
        if (!problem) problem = decode_needed(scratch, whole, sample->format == TILED, needs, &picture);
        *decode_s += now() - started;
    } else {
        problem = find_planes(content, length, sample, &picture);
    }
    picture.width = sample->width;
    picture.height = sample->height;
    picture.orientation = sample->orientation;
    return problem ? problem : draw_views(scratch, job, number, &picture);
}
