/* Keeps a file's entry points in a slot: memory that the caller gives, and that other processes may be writing.
 *
 * A slot is a run of 64-bit words. The first is a checksum of the others and of the whole file, so a slot that is
 * empty, torn, stale or another file's is just not believed. Word n is the entry at MCU n * spacing, where the spacing
 * is the least that the slot has room for. It holds the position in its highest 31 bits, and then 11 bits for each DC
 * value.
 */
#include "decoder.h"

#define VERSION 1
#define DC_BITS 11
#define DC_OFFSET (1 << (DC_BITS - 1))
/* Closer entries cost more to begin at than they save. */
#define LEAST_SPACING 2

static inline uint64_t mixed(uint64_t first, uint64_t second) {
    __uint128_t product = (__uint128_t)(first ^ 0x9E3779B97F4A7C15) * (second ^ 0xBF58476D1CE4E5B9);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline void absorb(uint64_t sums[4], const uint8_t *at) {
    uint64_t words[8];
    memcpy(words, at, sizeof words);
    for (int n = 0; n < 4; n++) sums[n] = mixed(words[2 * n], words[2 * n + 1] ^ sums[n]);
}

/* Four chains of folded products, after Wang Yi's wyhash. It guards against accidents, and not against forgery. */
static uint64_t checksum(const void *content, size_t length, uint64_t seed) {
    uint64_t sums[4] = {seed, seed, seed, seed}, total = length;
    const uint8_t *at = content;
    uint8_t last[64] = {0};
    for (; length >= 64; length -= 64, at += 64) absorb(sums, at);
    absorb(sums, memcpy(last, at, length));
    for (int n = 0; n < 4; n++) total = mixed(total, sums[n]);
    return total;
}

static uint64_t seal(const Entries *entries) {
    return checksum(entries->packed + 1, (entries->count - 1) * sizeof(uint64_t), entries->file_sum + entries->spacing);
}

bool pack_entry(Entry entry, uint64_t *packed) {
    unsigned all = 0;
    *packed = entry.bit;
    for (int c = 0; c < 3; c++) {
        unsigned value = entry.dc[c] + DC_OFFSET;
        *packed = *packed << DC_BITS | value;
        all |= value;
    }
    return all < 1 << DC_BITS;
}

Entry unpack_entry(uint64_t packed) {
    Entry entry = {.bit = packed >> 3 * DC_BITS};
    for (int c = 2; c >= 0; c--, packed >>= DC_BITS) entry.dc[c] = (int)(packed % (1 << DC_BITS)) - DC_OFFSET;
    return entry;
}

/* False if there is no slot. It is copied before it is checked, since it may change at any moment. */
bool open_entries(Scratch *scratch, const Request *request, int mcus, Entries *entries) {
    size_t room = request->slot ? request->slot_bytes / sizeof(uint64_t) : 0;
    if (!room) return false;
    int spacing = MAX(DIVIDE_UP(mcus, room), LEAST_SPACING), count = DIVIDE_UP(mcus, spacing);
    uint64_t *packed = reserve(&scratch->entries, count * sizeof(uint64_t));
    if (!packed) return false;
    memcpy(packed, request->slot, count * sizeof(uint64_t));
    *entries = (Entries){packed, count, spacing, checksum(request->content, request->length, VERSION), false};
    entries->known = packed[0] == seal(entries);
    return pack_entry((Entry){0}, &packed[0]);
}

void save_entries(const Request *request, Entries *entries) {
    entries->packed[0] = seal(entries);
    memcpy(request->slot, entries->packed, entries->count * sizeof(uint64_t));
}
