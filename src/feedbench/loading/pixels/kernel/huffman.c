/* One stream of Huffman codes is a chain of loads, each of which waits for the last. So four streams take turns in one
 * loop, and tables stand in for every branch that would depend on the data: which table comes next, where a coefficient
 * goes, and whether a block has ended. */
#include "huffman.h"

#define STOP (TABLES << PEEK_BITS)
#define END_OF_BLOCK 64
/* A load brings at least 57 bits, which then serve this many symbols of up to PEEK_BITS + 15. */
#define SYMBOLS_PER_LOAD 2

typedef struct {
    unsigned length, step, bias;
} Symbol;

/* `code` has `length` bits. An AC value of the table holds a run of zeros and a size, and a DC value only a size. */
INLINE Symbol symbol_of(int kind, unsigned code, int length, int value, bool positive) {
    int size = value & 15, run = value >> 4;
    int step = kind == DC ? 1 : size || run == 15 ? run + 1 : END_OF_BLOCK;
    return (Symbol){length + size, step, (positive ? 0 : 1 - (1 << size)) - (code << size)};
}

static void fill(Huffman *huffman, int first, int count, Symbol symbol) {
    for (int at = first; at < first + count; at++) {
        huffman->lengths[at] = symbol.length;
        huffman->rests[at] = 64 - symbol.length;
        huffman->steps[at] = symbol.step;
        huffman->biases[at] = symbol.bias;
    }
}

static bool make_table(const uint8_t *counts, int kind, Huffman *huffman, int table) {
    Codes *codes = &huffman->codes[table];
    const uint8_t *values = codes->values = counts + 16;
    codes->kind = kind;
    memset(huffman->lengths + (table << PEEK_BITS), 0, 1 << PEEK_BITS);
    for (int length = 1, code = 0, number = 0; length <= 16; length++, code *= 2) {
        /* No code consists of ones alone. */
        if (code + counts[length - 1] >= 1 << length) return false;
        codes->offsets[length - 1] = number - code;
        for (int stop = number + counts[length - 1]; number < stop; number++, code++) {
            int value = values[number], size = value & 15;
            if (kind == DC && value > 15) return false;
            if (length + (size > 0) > PEEK_BITS) continue;
            int count = 1 << (PEEK_BITS - length), negative = size ? count / 2 : 0;
            int first = (table << PEEK_BITS) + code * count;
            fill(huffman, first, negative, symbol_of(kind, code, length, value, false));
            fill(huffman, first + negative, count - negative, symbol_of(kind, code, length, value, true));
        }
        codes->limits[length - 1] = code << (16 - length);
    }
    return true;
}

/* Block 0 stands for what came before the batch. A run past a block's end lands on its last place, as in libjpeg. */
static void make_states(Huffman *huffman, int in_mcu) {
    int count = huffman->batch_blocks = BATCH_BLOCKS / in_mcu * in_mcu;
    for (int block = 0; block <= count; block++) {
        int own = MAX(block - 1, 0), within = huffman->layout[own % in_mcu][AC] << PEEK_BITS;
        int after = block == count ? STOP : huffman->layout[block % in_mcu][DC] << PEEK_BITS;
        for (int at = 0, state = 128 * block; at < 128; at++, state++) {
            huffman->places[state] = at ? 64 * own + ZIGZAG_PLACES[MIN(at, 63)] : 64 * BATCH_BLOCKS + own;
            huffman->tables[state] = at < 63 ? within : after;
            huffman->origins[state] = at < 63 ? state : state | 127;
        }
    }
}

bool prepare_huffman(Huffman *huffman, const Frame *frame) {
    const uint8_t *made[TABLES];
    uint8_t layout[MOST_BLOCKS + 1][2] = {[MOST_BLOCKS] = {frame->blocks}};
    for (int kind = DC, count = 0; kind <= AC; kind++) {
        for (int c = 0, block = 0; c < frame->count; c++) {
            const Sampling *own = &frame->components[c];
            int table = 0;
            while (table < count && made[table] != own->codes[kind]) table++;
            if (table == count && !make_table(made[count++] = own->codes[kind], kind, huffman, table)) return false;
            for (int n = 0; n < own->across * own->down; n++) layout[block++][kind] = table;
        }
    }
    if (memcmp(huffman->layout, layout, sizeof layout)) {
        memcpy(huffman->layout, layout, sizeof layout);
        make_states(huffman, frame->blocks);
    }
    return true;
}

/* The data from `bit` on, in the highest 57 bits or more. */
INLINE uint64_t load_bits(const uint8_t *data, size_t bit) {
    uint64_t word;
    memcpy(&word, data + bit / 8, sizeof word);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    return word << bit % 8;
}

/* For a code of PEEK_BITS or more. Its length is 0 if the bits start with no code. */
INLINE Symbol search(const Codes *codes, uint64_t bits) {
    unsigned leading = bits >> 48, length = 17;
    for (int n = PEEK_BITS - 1; n < 16; n++) length -= leading < codes->limits[n];
    if (length > 16) return (Symbol){0};
    int code = leading >> (16 - length);
    return symbol_of(codes->kind, code, length, codes->values[code + codes->offsets[length - 1]], bits << length >> 63);
}

INLINE void put(Huffman *huffman, int lane, size_t state, int16_t value) {
    ((int16_t *)&huffman->found[lane])[huffman->places[state]] = value;
}

/* False if it stops at a symbol that the quick tables lack, or at the end of the batch. */
INLINE bool take_some(Huffman *huffman, const uint8_t *data, Cursor *cursor, int lane) {
    /* The lowest bit travels up, and so counts the bits that are taken. */
    uint64_t bits = load_bits(data, cursor->bit) | 1;
    bool quick = true;
#pragma GCC unroll 4
    for (int n = 0; n < SYMBOLS_PER_LOAD; n++) {
        size_t at = (uint32_t)(bits >> (64 - PEEK_BITS)) + huffman->tables[cursor->state],
               length = huffman->lengths[at];
        if (__builtin_expect(!(quick = length), 0)) break;
        cursor->state = huffman->steps[at] + huffman->origins[cursor->state];
        put(huffman, lane, cursor->state, (bits >> huffman->rests[at]) + huffman->biases[at]);
        bits <<= length;
    }
    cursor->bit += (unsigned)__builtin_ctzll(bits);
    return quick;
}

INLINE bool take_slowly(Huffman *huffman, const uint8_t *data, Cursor *cursor, int lane) {
    uint64_t bits = load_bits(data, cursor->bit);
    Symbol symbol = search(&huffman->codes[huffman->tables[cursor->state] >> PEEK_BITS], bits);
    if (!symbol.length) return false;
    cursor->bit += symbol.length;
    cursor->state = huffman->origins[cursor->state] + symbol.step;
    put(huffman, lane, cursor->state, (bits >> (64 - symbol.length)) + symbol.bias);
    return true;
}

/* False where the lane can go no further: at the end of its batch, or at bits that are no code. */
INLINE bool advance(Huffman *huffman, const uint8_t *data, Cursor *cursor, int lane) {
    if (__builtin_expect(take_some(huffman, data, cursor, lane), 1)) return true;
    return huffman->tables[cursor->state] != STOP && take_slowly(huffman, data, cursor, lane);
}

INLINE int run_lanes(Huffman *huffman, const uint8_t *data, Cursor *cursors) {
    Cursor a = cursors[0], b = cursors[1], c = cursors[2], d = cursors[3]; /* In registers. */
    int lane;
    while (advance(huffman, data, &a, lane = 0) && advance(huffman, data, &b, lane = 1) &&
           advance(huffman, data, &c, lane = 2) && advance(huffman, data, &d, lane = 3))
        continue;
    cursors[0] = a, cursors[1] = b, cursors[2] = c, cursors[3] = d;
    return huffman->tables[cursors[lane].state] == STOP ? lane : -1;
}

/* A lane that is alone has nothing to do while it waits. So it keeps its table for a whole block, and looks a symbol up
 * in the bits that were loaded for the one before. */
INLINE bool run_alone(Huffman *huffman, const uint8_t *data, Cursor *cursor, int lane) {
    size_t bit = cursor->bit, state = cursor->state;
    uint64_t ahead = load_bits(data, bit);
    for (size_t table; (table = huffman->tables[state]) != STOP;) {
        state = huffman->origins[state];
        /* The DC value comes by itself, and then the AC values up to the block's end. */
        size_t stop = state % 128 == 127 ? state + 1 : state | 63;
        do {
            uint64_t bits = load_bits(data, bit);
            size_t at = table + (ahead >> (64 - PEEK_BITS));
            Symbol symbol = {huffman->lengths[at], huffman->steps[at], huffman->biases[at]};
            if (__builtin_expect(!symbol.length, 0)) {
                symbol = search(&huffman->codes[table >> PEEK_BITS], bits);
                if (!symbol.length) return false;
            }
            ahead = bits << symbol.length;
            bit += symbol.length;
            state += symbol.step;
            put(huffman, lane, state, (bits >> (64 - symbol.length)) + symbol.bias);
        } while (state < stop);
    }
    *cursor = (Cursor){bit, state};
    return true;
}

int decode_lanes(Huffman *huffman, const uint8_t *data, Cursor *cursors) { return run_lanes(huffman, data, cursors); }

VECTOR_CODE int decode_lanes_bmi2(Huffman *huffman, const uint8_t *data, Cursor *cursors) {
    return run_lanes(huffman, data, cursors);
}

bool decode_alone(Huffman *huffman, const uint8_t *data, Cursor *cursor, int lane) {
    return run_alone(huffman, data, cursor, lane);
}

VECTOR_CODE bool decode_alone_bmi2(Huffman *huffman, const uint8_t *data, Cursor *cursor, int lane) {
    return run_alone(huffman, data, cursor, lane);
}
