/* One sample, from its stored bytes to its place in each view. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "png.h"

/* One call of madvise fetches no more than the disk's read-ahead size. */
#define FETCH_BYTES (1 << 17)

static Problem read_file(Scratch *scratch, const char *path, size_t *length) {
    struct stat facts;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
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

static Problem decode_needed(Scratch *scratch, const Job *job, int number, const Sample *stored, Bytes file,
                             Picture *out) {
    const Location *location = &job->locations[number];
    Needs needs;
    Problem problem = plan_views(job, number, stored->width, stored->height, stored->orientation, &needs);
    if (problem) return problem;
    if (stored->format == MASK) return decode_mask(scratch, file.at, file.length, stored, needs.wanted, out);
    Request request = {
        .content = file.at,
        .length = file.length,
        .width = stored->width,
        .height = stored->height,
        .wanted = needs.wanted,
        .shrink = needs.shrink,
        .as_planes = needs.as_planes,
        .portable = job->portable,
        .thorough = location->slot_bytes >= 0,
        .slot = (uint8_t *)(uintptr_t)location->slot,
        .slot_bytes = MAX(location->slot_bytes, 0),
    };
    return decode_jpeg(scratch, &request, out);
}

/* Raw samples are the tail of their file, which some stores keep without its header. */
static Problem find_planes(const uint8_t *content, size_t length, const Sample *sample, Picture *out) {
    size_t width = sample->width, height = sample->height, wide = DIVIDE_UP(width, 2), high = DIVIDE_UP(height, 2);
    int channels = sample->format == RAW ? 3 : sample->format == RAW_GREY16 ? 2 : 1;
    size_t bytes = channels * width * height + (sample->format == YUV ? 2 * wide * high : 0);
    if (length < bytes) return "it has fewer bytes than its pixels need";
    const uint8_t *end = content + length, *start = end - bytes;
    out->planes[0] = (Plane){start, end, channels * width, channels, {0, 0, width, height}, 1, 1};
    out->count = sample->format == YUV ? 3 : 1;
    for (int c = 1; c < out->count; c++)
        out->planes[c] = (Plane){end - (3 - c) * wide * high, end, wide, 1, {0, 0, wide, high}, 0.5, 0.5};
    return NULL;
}

Problem render(Scratch *scratch, const Job *job, int number, Times *times) {
    const Location *location = &job->locations[number];
    Sample stored = job->samples[number], *sample = &stored;
    if (stored.orientation >= 5) stored = (Sample){stored.format, stored.height, stored.width, stored.orientation};
    if (stored.orientation < 0 || stored.orientation > 8) return "the catalogue gives it an impossible orientation";
    if (stored.format < RAW || stored.format > MASK) return "the catalogue gives it an unknown format";
    bool jpeg = sample->format == JPEG;
    bool possible = MAX(sample->width, sample->height) <= (jpeg ? 65535 : 1 << 28) && location->length >= 0;
    if (!possible || MIN(sample->width, sample->height) < 1) return "the catalogue gives it an impossible size";

    Bytes content = {(const uint8_t *)(uintptr_t)location->address, location->length};
    Problem problem = NULL;
    if (location->file) {
        double asleep = seconds_on(CLOCK_MONOTONIC) - seconds_on(CLOCK_THREAD_CPUTIME_ID);
        if ((problem = read_file(scratch, (const char *)content.at, &content.length))) return problem;
        times->wait_s += seconds_on(CLOCK_MONOTONIC) - seconds_on(CLOCK_THREAD_CPUTIME_ID) - asleep;
        content.at = scratch->file.bytes;
    } else if (location->uncached) {
        fetch(location->address, location->address + location->length);
    }
    Picture picture;
    if (jpeg || sample->format == MASK || sample->format == PNG) {
        double started = seconds_on(CLOCK_MONOTONIC);
        problem = sample->format == PNG ? decode_png(scratch, content, sample->width, sample->height, &picture)
                                        : decode_needed(scratch, job, number, sample, content, &picture);
        times->decode_s += seconds_on(CLOCK_MONOTONIC) - started;
    } else {
        problem = find_planes(content.at, content.length, sample, &picture);
    }
    picture.width = sample->width;
    picture.height = sample->height;
    picture.orientation = sample->orientation;
    return problem ? problem : draw_views(scratch, job, number, &picture);
}
