/* Turns coded data into coefficients, a batch of MCUs at a time, at up to four places of a file at once. */
#ifndef HUFFMAN_H
#define HUFFMAN_H

#include "decoder.h"

#define LANES 4
#define BATCH_BLOCKS 24
#define PEEK_BITS 10
#define TABLES 6
/* No position is checked within a batch, in which a symbol takes up to 31 bits. This much must follow the data. */
#define OVERRUN_BYTES (BATCH_BLOCKS * 64 * 4 + 8)

/* The last table is empty, and stops a lane at the end of its batch. */
#define PEEKS ((TABLES + 1) << PEEK_BITS)

/* For the symbols that a peek does not settle. */
typedef struct {
    unsigned
        limits[16];  /* Of 16 bits, the least that start with no code of this length plus one, nor with a shorter. */
    int offsets[16]; /* From such a code to its place in `values`. */
    const uint8_t *values;
    int kind;
} Codes;

/* A state is 128 times a block's number in the batch, plus where the last step led. From 63 on, the block is done. */
#define STATES (128 * (BATCH_BLOCKS + 1))

typedef struct {
    _Alignas(64) int16_t blocks[BATCH_BLOCKS][64];
    int16_t differences[32]; /* Of each block's DC value from the one before. */
} Coefficients;

typedef struct {
    Coefficients found[LANES];
    /* What the next PEEK_BITS say. They hold a whole code and the sign of its value, or else the length is 0. */
    uint8_t lengths[PEEKS];   /* Of the code and its value together. */
    uint8_t rests[PEEKS];     /* 64 less that. */
    uint8_t steps[PEEKS];     /* To its coefficient: its run of zeros and one, or 64 for the end of a block. */
    uint16_t biases[PEEKS];   /* Added to those bits, it makes the value. */
    uint16_t places[STATES];  /* Where in `found` the value goes that led to a state. */
    uint32_t tables[STATES];  /* Where to look the next symbol up. */
    uint32_t origins[STATES]; /* What to add its step to. */
    Codes codes[TABLES];
    uint8_t layout[MOST_BLOCKS + 1][2]; /* The tables of each block of an MCU, for which the states were made. */
    int batch_blocks;                   /* As many whole MCUs as fit. Every batch ends with the last of these. */
} Huffman;

typedef struct {
    size_t bit, state;
} Cursor;

/* `huffman` must be zero before its first use. False for a table that no encoder could have used. */
bool prepare_huffman(Huffman *, const Frame *);

/* The state from which so many blocks remain. */
static inline size_t state_before(const Huffman *huffman, int blocks) {
    return 128 * (huffman->batch_blocks - blocks) + 127;
}

/* Decodes until one of the LANES has finished its batch, and returns which; or -1 at bits that are no code. */
typedef int DecodeLanes(Huffman *, const uint8_t *data, Cursor *);
DecodeLanes decode_lanes, decode_lanes_bmi2;

/* Finishes the batch of one lane. */
typedef bool DecodeAlone(Huffman *, const uint8_t *data, Cursor *, int lane);
DecodeAlone decode_alone, decode_alone_bmi2;

#endif
