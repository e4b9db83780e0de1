/* Feeds the JPEG decoders and the probe damaged files and slots. fuzz.py calls it, in a sanitized kernel. */
#include <stdio.h>

#include "decoder.h"

#define MOST_SIDE 300
#define ROOM (3 * (MOST_SIDE + 8) * (MOST_SIDE + 8))
#define REQUIRE(condition) \
    if (!(condition)) fprintf(stderr, "round %ld: %s\n", round, #condition), abort()

int64_t decode_region(const Request *, bool by_libjpeg, uint8_t *target, size_t room);
void probe_files(const int64_t *paths, int64_t count, bool headers, int threads, void *probes);

static size_t below(size_t limit) { return lrand48() % limit; }

/* It has no spare byte at its end, so the sanitizer sees a read just beyond it. */
static Bytes damaged(Bytes file, size_t header_bytes) {
    uint8_t *data = memcpy(malloc(file.length + 64), file.at, file.length);
    size_t length = file.length;
    for (int changes = below(4); changes-- && length > 1;) {
        size_t at = below(below(2) ? length : MIN(header_bytes, length)), count = 1 + below(MIN(16, length - at));
        const uint8_t values[] = {0, 1, 0x11, 0x44, 0xFF, RESTART + below(10), data[at] + 1, data[at] - 1, below(256)};
        switch (below(12)) {
        case 0: length = at + 1; break;
        case 1: memmove(data + at, data + at + count, (length -= count) - at); break;
        case 2: memmove(data + at + count, data + at, (length += count) - count - at); break;
        case 3: memset(data + at, values[below(sizeof values)], count); break;
        case 4: data[at] ^= 1 << below(8); break;
        default: data[at] = values[below(sizeof values)];
        }
    }
    return (Bytes){realloc(data, MAX(length, 1)), length};
}

/* Buffers that earlier files made large would hide an overflow. */
static int64_t decode(Request request, bool by_libjpeg, uint8_t *target) {
    Scratch *scratch = own_scratch();
    Buffer *buffers[] = {&scratch->scan, &scratch->starts, &scratch->entries, &scratch->decoded, &scratch->rgb};
    for (size_t n = 0; n < sizeof buffers / sizeof *buffers; n++) {
        free(buffers[n]->bytes);
        *buffers[n] = (Buffer){0};
    }
    return decode_region(&request, by_libjpeg, target, ROOM);
}

/* False entries under a true checksum. */
static void forge(const Request *request, const Frame *frame) {
    Entries entries;
    if (!open_entries(own_scratch(), request, frame->columns * frame->rows, &entries)) return;
    for (int changes = 1 + below(3); changes--;)
        entries.packed[below(entries.count)] ^= (uint64_t)(1 + below(7)) << below(64);
    save_entries(request, &entries);
}

static void probe(Bytes file, const char *path) {
    FILE *stream = fopen(path, "wb");
    fwrite(file.at, 1, file.length, stream);
    fclose(stream);
    int64_t address = (uintptr_t)path, found[8];
    probe_files(&address, 1, true, 1, found);
}

/* Counts the files that our decoder took, and those that it declined. */
EXPORT void fuzz_decoder(const uint8_t **contents, const size_t *lengths, int count, long rounds, const char *path,
                         long counts[2]) {
    static uint8_t first[ROOM], second[ROOM];
    srand48(0);
    for (long round = 0; round < rounds; round++) {
        int number = below(count);
        Bytes sound = {contents[number], lengths[number]};
        Frame frame, own;
        read_frame(sound, &frame);
        Bytes file = damaged(sound, frame.data.at ? frame.data.at - sound.at : 200);
        bool framed = read_frame(file, &own) && MAX(own.width, own.height) <= MOST_SIDE;
        if (framed) frame = own;
        /* Of another kind of file no size was read. fuzz.py gives those this one. */
        int width = frame.width ? frame.width : 24, height = frame.height ? frame.height : 24;
        int left = below(width), top = below(height);
        Region wanted = {left, top, left + 1 + below(width - left), top + 1 + below(height - top)};
        Request request = {file.at,  file.length, width,    height, wanted, 1 << below(4),
                           below(3), false,       below(2), NULL,   0};

        int64_t made = decode(request, false, first);
        counts[made < 0]++;
        if (made < 0 || !below(8)) decode(request, true, second);
        if (!below(16)) probe(file, path);
        if (framed) {
            request.portable = true;
            REQUIRE(decode(request, false, second) == made && (made < 0 || !memcmp(first, second, made)));
            request.portable = !below(4);
            request.slot = malloc(request.slot_bytes = 1 + below(200));
            for (size_t n = 0; n < request.slot_bytes; n++) request.slot[n] = below(256);
            /* With a slot it reads more of the file, and so may find damage that it had passed by. */
            int64_t noted = decode(request, false, second);
            REQUIRE(noted < 0 || made < 0 || (noted == made && !memcmp(first, second, made)) || frame.tile_index.at);
            if (below(2)) request.slot[below(request.slot_bytes)] ^= below(256);
            REQUIRE(decode(request, false, first) == noted && (noted < 0 || !memcmp(first, second, noted)));
            forge(&request, &frame);
            REQUIRE(decode(request, false, first) == noted || noted < 0);
            free(request.slot);
        }
        free((void *)file.at);
    }
}
