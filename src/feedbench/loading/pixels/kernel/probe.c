/* Finds out what many files are, with many requests in flight. probing.py mirrors Probe. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "png.h"

#define FOREIGN (-1)
#define FIRST_READ_BYTES 4096
#define SEGMENT_BYTES (65535 + 2)
#define MOST_FETCHED_BYTES (16 << 20)
#define ORIENTATION_TAG 0x0112
#define SHORT_TYPE 3
#define MOST_THREADS 256

typedef struct {
    int64_t size, modified_ns, changed_ns;
    uint64_t inode;
    int32_t error, format, width, height, orientation;
} Probe;

/* The part of a file that was read last. */
typedef struct {
    int file;
    size_t start, length;
    uint8_t bytes[SEGMENT_BYTES];
} Window;

static const uint8_t *look_at(Window *window, size_t at, size_t length) {
    if (at < window->start || at + length > window->start + window->length) {
        ssize_t got = pread(window->file, window->bytes, MAX(length, FIRST_READ_BYTES), at);
        window->start = at;
        window->length = MAX(got, 0);
        if (window->length < length) return NULL;
    }
    return window->bytes + (at - window->start);
}

static uint32_t read_ordered(const uint8_t *at, int bytes, bool lowest_first) {
    uint32_t value = 0;
    for (int n = 0; n < bytes; n++) value = value << 8 | at[lowest_first ? bytes - 1 - n : n];
    return value;
}

/* From the TIFF structure in an EXIF segment: 0 if it names none, and -1 if it is not plain what Pillow would find. */
static int exif_orientation(Bytes tiff) {
    bool lowest_first = STARTS_WITH(tiff, "II*\0");
    if (tiff.length < 8 || !(lowest_first || STARTS_WITH(tiff, "MM\0*"))) return -1;
    size_t at = read_ordered(tiff.at + 4, 4, lowest_first);
    if (at + 2 > tiff.length) return -1;
    size_t count = read_ordered(tiff.at + at, 2, lowest_first);
    if (at + 2 + 12 * count > tiff.length) return -1;
    static const uint8_t TYPE_BYTES[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4};
    int found = 0;
    for (const uint8_t *entry = tiff.at + at + 2; count--; entry += 12) {
        size_t type = read_ordered(entry + 2, 2, lowest_first), values = read_ordered(entry + 4, 4, lowest_first);
        size_t bytes = type < sizeof TYPE_BYTES ? values * TYPE_BYTES[type] : 0;
        /* Pillow reads no further than a value that lies outside the segment. */
        if (!found && bytes > 4 && read_ordered(entry + 8, 4, lowest_first) + bytes > tiff.length) return -1;
        if (read_ordered(entry, 2, lowest_first) != ORIENTATION_TAG) continue;
        if (found || type != SHORT_TYPE || values != 1) return -1;
        int value = read_ordered(entry + 8, 2, lowest_first);
        found = value >= 1 && value <= 8 ? value : 1;
    }
    return found;
}

/* Whether XMP metadata may say that the picture is turned. Pillow's versions differ in what they make of that. */
static bool may_turn(Bytes segment) {
    static const char NAME[] = "tiff:Orientation";
    for (Bytes rest = segment; rest.length; rest.at++, rest.length--)
        if (STARTS_WITH(rest, NAME) && !STARTS_WITH(rest, "tiff:Orientation=\"1") &&
            !STARTS_WITH(rest, "tiff:Orientation>1") && (rest.at == segment.at || rest.at[-1] != '/'))
            return true;
    return false;
}

/* Leaves the format foreign unless the kernel makes the very picture of this JPEG file that the audit does. */
static void probe_jpeg(Window *window, Probe *probe) {
    const uint8_t *head = look_at(window, 0, 3);
    if (!head || memcmp(head, "\xFF\xD8\xFF", 3)) return;
    int width = 0, height = 0, orientation = 0, exif_segments = 0;
    bool doubtful = false;
    for (size_t at = 2;;) {
        if (!(head = look_at(window, at, 4))) return;
        if (!starts_segment(head)) {
            at++;
            continue;
        }
        int marker = head[1];
        size_t length = read16(head + 2);
        if (marker == SCAN) break;
        if (length < 2) return;
        if ((marker >= BASELINE && marker <= PROGRESSIVE) || marker == APP0 + 1) {
            Bytes segment = {look_at(window, at + 4, length - 2), length - 2};
            if (!segment.at) return;
            if (marker <= PROGRESSIVE) {
                if (width || segment.length < 6 || segment.at[0] != 8 || (segment.at[5] != 1 && segment.at[5] != 3))
                    return;
                height = read16(segment.at + 1);
                width = read16(segment.at + 3);
            } else if (!STARTS_WITH(segment, "Exif\0\0")) {
                doubtful |= may_turn(segment);
            } else if (!exif_segments++) {
                orientation = exif_orientation((Bytes){segment.at + 6, segment.length - 6});
            }
        } else if ((marker & 0xF0) != APP0 && marker != COMMENT && marker != HUFFMAN_TABLES &&
                   marker != QUANTISATION_TABLES && marker != INTERVAL) {
            return;
        }
        at += 2 + length;
    }
    if (!width || !height || orientation < 0 || (doubtful && !orientation)) return;
    probe->format = JPEG;
    probe->orientation = MAX(orientation, 1);
    probe->width = orientation >= 5 ? height : width;
    probe->height = orientation >= 5 ? width : height;
}

/* Transparency, an orientation or an animation may be declared in any chunk, even after the pixels. */
static void probe_png(Window *window, Probe *probe) {
    const uint8_t *head = look_at(window, 0, PNG_HEAD_BYTES);
    int width, height;
    if (!head || !png_channels(head, &width, &height)) return;
    for (size_t at = PNG_SIGNATURE_BYTES, length; (head = look_at(window, at, 8)); at += CHUNK_FRAME_BYTES + length) {
        const uint8_t *kind = head + 4;
        length = read32(head);
        if (IS_CHUNK(kind, "tRNS") || IS_CHUNK(kind, "eXIf") || IS_CHUNK(kind, "acTL") || !isalpha(*kind)) return;
        if (IS_CHUNK(kind, "IEND")) {
            probe->format = PNG;
            probe->width = width;
            probe->height = height;
            return;
        }
        if (IS_CHUNK(kind, "tEXt") || IS_CHUNK(kind, "zTXt") || IS_CHUNK(kind, "iTXt")) {
            Bytes key = {look_at(window, at + 8, MIN(length, 32)), MIN(length, 32)};
            if (!key.at || STARTS_WITH(key, "Raw profile type exif") || STARTS_WITH(key, "XML:com.adobe.xmp") ||
                STARTS_WITH(key, "exif") || STARTS_WITH(key, "xmp") || STARTS_WITH(key, "transparency"))
                return;
        }
    }
}

static void probe_file(const char *path, Window *window, Probe *probe) {
    struct stat facts;
    *probe = (Probe){.format = FOREIGN, .orientation = 1};
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int file = window ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (window ? file < 0 || fstat(file, &facts) : stat(path, &facts)) {
        probe->error = errno;
    } else if (!S_ISREG(facts.st_mode)) {
        probe->error = S_ISDIR(facts.st_mode) ? EISDIR : EINVAL;
    } else {
        probe->size = facts.st_size;
        probe->inode = facts.st_ino;
#ifdef __APPLE__
        struct timespec modified = facts.st_mtimespec, changed = facts.st_ctimespec;
#else
        struct timespec modified = facts.st_mtim, changed = facts.st_ctim;
        if (window) posix_fadvise(file, 0, MIN(facts.st_size, MOST_FETCHED_BYTES), POSIX_FADV_WILLNEED);
#endif
        probe->modified_ns = modified.tv_sec * UINT64_C(1000000000) + modified.tv_nsec;
        probe->changed_ns = changed.tv_sec * UINT64_C(1000000000) + changed.tv_nsec;
        if (window) {
            window->file = file;
            window->length = 0;
            probe_jpeg(window, probe);
            if (probe->format == FOREIGN) probe_png(window, probe);
        }
    }
    if (file >= 0) close(file);
}

typedef struct {
    const int64_t *paths;
    Probe *probes;
    int64_t count;
    bool headers;
    _Atomic int64_t taken;
} Probing;

static void *probe_some(void *argument) {
    Probing *probing = argument;
    Window *window = probing->headers ? calloc(1, sizeof(Window)) : NULL;
    for (int64_t number; (number = probing->taken++) < probing->count;) {
        if (probing->headers && !window)
            probing->probes[number] = (Probe){.error = ENOMEM, .format = FOREIGN};
        else
            probe_file((const char *)(uintptr_t)probing->paths[number], window, &probing->probes[number]);
    }
    free(window);
    return NULL;
}

/* The caller's thread is one of the `threads`. */
EXPORT void probe_files(const int64_t *paths, int64_t count, bool headers, int threads, Probe *probes) {
    Probing probing = {paths, probes, count, headers, 0};
    pthread_t others[MOST_THREADS];
    int started = 0;
    while (started + 1 < MIN(MIN(threads, MOST_THREADS), count - probing.taken) &&
           start_thread(&others[started], probe_some, &probing))
        started++;
    probe_some(&probing);
    while (started) pthread_join(others[--started], NULL);
}
