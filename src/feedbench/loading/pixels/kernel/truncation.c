/* Reading a mapped file past its end is a SIGBUS, and `cp` begins by cutting the file that it overwrites to nothing.

   For the files that it is told of, this handler puts zeros in place of the map and counts the fault. The read goes on, and
   the loader, which looks at the count before it delivers a batch, drops what was read. The map is found in
   /proc/self/maps, so this also covers those that LMDB, FFCV, DALI and LitData make for themselves. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernel.h"

typedef struct Prefix {
    struct Prefix *next;
    char path[];
} Prefix;

static Prefix *prefixes;
static long *fault_count;
static struct sigaction previous;

/* Fills in the line of /proc/self/maps that covers the address, or an empty one. Safe in a signal handler. */
static bool find_map(uintptr_t address, char *line, size_t capacity, uintptr_t range[2]) {
    int file = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    char block[1024];
    size_t length = 0;
    bool found = false;
    for (ssize_t count; !found && (count = read(file, block, sizeof block)) > 0;)
        for (ssize_t at = 0; at < count && !found; at++) {
            if (block[at] != '\n') {
                if (length + 1 < capacity) line[length++] = block[at];
                continue;
            }
            line[length] = 0;
            length = 0;
            const char *digit = line;
            for (int edge = 0; edge < 2; edge++, digit++)
                for (range[edge] = 0; *digit >= '0'; digit++)
                    range[edge] = 16 * range[edge] + (*digit <= '9' ? *digit - '0' : *digit - 'a' + 10);
            found = range[0] <= address && address < range[1];
        }
    close(file);
    if (!found) line[0] = 0;
    return true;
}

static bool mend(uintptr_t address) {
    char line[4352];
    uintptr_t range[2];
    if (!find_map(address, line, sizeof line, range)) return false;
    const char *path = strchr(line, '/');
    if (!path) return true; /* Another thread has just replaced this map. */
    for (Prefix *prefix = __atomic_load_n(&prefixes, __ATOMIC_ACQUIRE); prefix; prefix = prefix->next)
        if (!strncmp(path, prefix->path, strlen(prefix->path))) {
            __atomic_add_fetch(fault_count, 1, __ATOMIC_SEQ_CST);
            int access = PROT_READ | (strchr(line, ' ')[2] == 'w' ? PROT_WRITE : 0);
            int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
            return mmap((void *)range[0], range[1] - range[0], access, flags, -1, 0) != MAP_FAILED;
        }
    return false;
}

static void on_bus_error(int number, siginfo_t *fault, void *context) {
    (void)context;
    int error = errno;
    if (fault->si_code != BUS_ADRERR || !mend((uintptr_t)fault->si_addr)) {
        /* It is not ours, so it happens again under the handler that was there. That one may hand it back. */
        sigaction(number, &previous, NULL);
        previous = (struct sigaction){.sa_handler = SIG_DFL};
        if (fault->si_code <= 0) raise(number);
    }
    errno = error;
}

/* `path` is the start of real paths, or NULL to only take the signal back from a later handler. The caller holds the GIL. */
EXPORT void survive_truncation(const char *path, long *count) {
    fault_count = count;
    Prefix *prefix = path ? malloc(sizeof *prefix + strlen(path) + 1) : NULL;
    if (prefix) {
        strcpy(prefix->path, path);
        prefix->next = prefixes;
        __atomic_store_n(&prefixes, prefix, __ATOMIC_RELEASE);
    }
    struct sigaction ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO}, before;
    if (!sigaction(SIGBUS, &ours, &before) && before.sa_sigaction != on_bus_error) previous = before;
}
