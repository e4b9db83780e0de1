/* Decodes the MCUs under a region of a baseline file.
 *
 * The file falls into runs of MCUs that can be decoded apart: from one entry point to the next, or else from one
 * restart marker to the next. Each lane takes the next run that touches the region. A file with neither is one long
 * run. So is one whose entry points are not known yet, and they are noted on the way.
 */
#include "huffman.h"

/* Where a block of each MCU goes. */
typedef struct {
    int component;
    Inverse *inverse;
    const int16_t *steps;
    uint8_t *corner;                /* In the region's first MCU. */
    size_t stride, to_right, below; /* To the next row of samples, and to the same block of the neighbouring MCUs. */
} Target;

typedef struct {
    int mcu, stop;   /* The next MCU, and the end of the run. */
    int row, column; /* Of that MCU. */
    int interval;    /* The restart interval that holds it. */
    int batch;       /* How many MCUs are being decoded. */
    int16_t dc[3];
} Lane;

typedef struct {
    _Alignas(32) int16_t steps[3][64];
    Frame frame;
    Scan scan;
    Entries entries;
    Huffman *huffman;
    Target targets[MOST_BLOCKS];
    Region mcus; /* Those that are wanted. */
    int total;   /* All MCUs. */
    int spacing; /* MCUs in a run. */
    int next;    /* No run before this MCU is left to take. */
    int batch;   /* The most MCUs in a batch. */
    bool vector, noting, thorough;
    Lane lanes[LANES];
    Cursor cursors[LANES];
} Decoder;

/* libjpeg shrinks the colour less than the brightness where it can, which saves upsampling. */
static int block_side(const Frame *frame, const Sampling *own, int shrink) {
    int side = 8 / shrink, across = frame->across / own->across, down = frame->down / own->down;
    for (; side < 8 && across % 2 == 0 && down % 2 == 0; across /= 2, down /= 2) side *= 2;
    return side;
}

static bool lay_out_planes(Scratch *scratch, Decoder *decoder, int shrink, Picture *out) {
    const Frame *frame = &decoder->frame;
    Region mcus = decoder->mcus;
    size_t starts[4] = {0};
    out->count = frame->count;
    for (int c = 0; c < frame->count; c++) {
        const Sampling *own = &frame->components[c];
        int side = block_side(frame, own, shrink), wide = own->across * side, high = own->down * side;
        out->planes[c] = (Plane){
            .stride = ROUND_UP((mcus.right - mcus.left) * wide, 32),
            .channels = 1,
            .held = {mcus.left * wide, mcus.top * high,
                     MIN(mcus.right * wide, DIVIDE_UP(frame->width * wide, 8 * frame->across)),
                     MIN(mcus.bottom * high, DIVIDE_UP(frame->height * high, 8 * frame->down))},
            .scale_x = wide / (8.0 * frame->across),
            .scale_y = high / (8.0 * frame->down),
        };
        starts[c + 1] = starts[c] + out->planes[c].stride * (mcus.bottom - mcus.top) * high;
    }
    uint8_t *bytes = reserve(&scratch->decoded, starts[frame->count]);
    if (!bytes) return false;
    Target *target = decoder->targets;
    for (int c = 0; c < frame->count; c++) {
        const Sampling *own = &frame->components[c];
        size_t side = block_side(frame, own, shrink), stride = out->planes[c].stride;
        Inverse *inverse = decoder->vector ? vector_inverse(side) : plain_inverse(side);
        out->planes[c].bytes = bytes + starts[c];
        out->planes[c].end = bytes + scratch->decoded.size;
        for (int n = 0; n < 64; n++)
            decoder->steps[c][ZIGZAG_PLACES[n]] =
                own->steps[0] >> 4 ? read16(own->steps + 1 + 2 * n) : own->steps[1 + n];
        for (int y = 0; y < own->down; y++)
            for (int x = 0; x < own->across; x++)
                *target++ = (Target){c,
                                     inverse,
                                     decoder->steps[c],
                                     bytes + starts[c] + (y * stride + x) * side,
                                     stride,
                                     own->across * side,
                                     own->down * side * stride};
    }
    return true;
}

static size_t interval_start(const Decoder *decoder, int interval) {
    return 8 * (size_t)decoder->scan.starts[interval - decoder->scan.first];
}

static void begin_batch(Decoder *decoder, int number) {
    Lane *lane = &decoder->lanes[number];
    int stop = MIN(lane->stop, (lane->interval + 1) * decoder->frame.interval);
    if (decoder->noting) stop = MIN(stop, ROUND_UP(lane->mcu + 1, decoder->entries.spacing));
    lane->batch = MIN(stop - lane->mcu, decoder->batch);
    decoder->cursors[number].state = state_before(decoder->huffman, lane->batch * decoder->frame.blocks);
}

/* The first wanted MCU from `mcu` on, or the number of all MCUs. */
static int first_wanted(const Decoder *decoder, int mcu) {
    Region mcus = decoder->mcus;
    int columns = decoder->frame.columns, row = mcu / columns, column = mcu % columns;
    if (row < mcus.top || column >= mcus.right) {
        row = MAX(row + 1, mcus.top);
        column = 0;
    }
    return row < mcus.bottom ? row * columns + MAX(column, mcus.left) : decoder->total;
}

/* The MCU after the last wanted one before `mcu`. There must be one. */
static int wanted_until(const Decoder *decoder, int mcu) {
    Region mcus = decoder->mcus;
    int columns = decoder->frame.columns, row = mcu / columns, column = mcu % columns;
    if (row >= mcus.bottom || column <= mcus.left) return MIN(row - 1, mcus.bottom - 1) * columns + mcus.right;
    return row * columns + MIN(column, mcus.right);
}

/* Gives a lane the next run. False if none is left. */
static bool begin_run(Decoder *decoder, int number) {
    const Frame *frame = &decoder->frame;
    int wanted = first_wanted(decoder, decoder->next), run = wanted / decoder->spacing, mcu = run * decoder->spacing;
    if (wanted == decoder->total) return false;
    int stop = decoder->next = MIN(mcu + decoder->spacing, decoder->total);
    /* A run up to a restart marker is finished, since only its end shows whether it is sound. */
    if (decoder->entries.known || (frame->intervals == 1 && !decoder->thorough && !decoder->noting))
        stop = wanted_until(decoder, stop);
    int interval = mcu / frame->interval;
    Entry entry = decoder->entries.known ? unpack_entry(decoder->entries.packed[run])
                                         : (Entry){.bit = interval_start(decoder, interval)};
    decoder->lanes[number] = (Lane){
        mcu, stop, mcu / frame->columns, mcu % frame->columns, interval, 0, {entry.dc[0], entry.dc[1], entry.dc[2]}};
    /* A false entry then starts at the end, and is declined for running past it. */
    decoder->cursors[number].bit = MIN(entry.bit, interval_start(decoder, interval + 1));
    begin_batch(decoder, number);
    return true;
}

static void make_samples(Decoder *decoder, int number) {
    Lane *lane = &decoder->lanes[number];
    Coefficients *found = &decoder->huffman->found[number];
    Region mcus = decoder->mcus;
    int blocks = decoder->frame.blocks, last = decoder->huffman->batch_blocks;
    for (int block = last - lane->batch * blocks; block < last;) {
        size_t x = lane->column - mcus.left, y = lane->row - mcus.top;
        bool wanted = x < (size_t)(mcus.right - mcus.left) && y < (size_t)(mcus.bottom - mcus.top);
        if (!wanted) memset(found->blocks[block], 0, blocks * sizeof found->blocks[0]);
        for (const Target *to = decoder->targets; to < decoder->targets + blocks; to++, block++) {
            int16_t dc = lane->dc[to->component] += found->differences[block];
            if (wanted)
                to->inverse(found->blocks[block], dc, to->steps, to->corner + y * to->below + x * to->to_right,
                            to->stride);
        }
        if (++lane->column == decoder->frame.columns) {
            lane->column = 0;
            lane->row++;
        }
    }
    lane->mcu += lane->batch;
}

/* False unless the batch ended where it must: within its interval, at its end, or exactly at the next entry. */
static bool end_batch(Decoder *decoder, int number) {
    Lane *lane = &decoder->lanes[number];
    Cursor *cursor = &decoder->cursors[number];
    const Entries *entries = &decoder->entries;
    make_samples(decoder, number);
    size_t end = interval_start(decoder, lane->interval + 1);
    if (cursor->bit > end) return false;
    if (lane->mcu == MIN((lane->interval + 1) * decoder->frame.interval, decoder->total)) {
        /* We write a tiled file ourselves, and leave nothing over. */
        size_t left = (end - cursor->bit) / 8;
        if (left && (decoder->frame.tile_index.at || !is_padding(decoder->scan.bytes + end / 8 - left, left)))
            return false;
        lane->interval++;
        cursor->bit = end;
        memset(lane->dc, 0, sizeof lane->dc);
    }
    if (!entries->count || lane->mcu == decoder->total || lane->mcu % entries->spacing) return true;
    uint64_t reached, *entry = &entries->packed[lane->mcu / entries->spacing];
    if (!pack_entry((Entry){cursor->bit, {lane->dc[0], lane->dc[1], lane->dc[2]}}, &reached)) return false;
    if (decoder->noting) *entry = reached;
    return *entry == reached;
}

/* Moves a lane on to its next batch, of this run or another. False if it has nothing more to do. */
static bool go_on(Decoder *decoder, int number) {
    if (decoder->lanes[number].mcu == decoder->lanes[number].stop) return begin_run(decoder, number);
    begin_batch(decoder, number);
    return true;
}

static bool decode_runs(Decoder *decoder) {
    DecodeLanes *together = decoder->vector ? decode_lanes_bmi2 : decode_lanes;
    DecodeAlone *alone = decoder->vector ? decode_alone_bmi2 : decode_alone;
    const uint8_t *data = decoder->scan.bytes;
    bool busy[LANES], all = true;
    for (int number = 0; number < LANES; number++) all &= busy[number] = begin_run(decoder, number);
    while (all) {
        int number = together(decoder->huffman, data, decoder->cursors);
        if (number < 0 || !end_batch(decoder, number)) return false;
        all = busy[number] = go_on(decoder, number);
    }
    for (int number = 0; number < LANES; number++)
        for (; busy[number]; busy[number] = go_on(decoder, number))
            if (!alone(decoder->huffman, data, &decoder->cursors[number], number) || !end_batch(decoder, number))
                return false;
    return true;
}

static bool decode_from_start(Decoder *decoder, bool has_slot) {
    decoder->noting = has_slot && !decoder->entries.known;
    bool whole = decoder->noting || decoder->thorough;
    decoder->spacing = decoder->entries.known ? decoder->entries.spacing
                       : whole                ? decoder->total
                                              : decoder->frame.interval;
    decoder->next = 0;
    if (decode_runs(decoder)) return true;
    memset(decoder->huffman->found, 0, sizeof decoder->huffman->found);
    return false;
}

static Huffman *kept_tables(Scratch *scratch) {
    if (!scratch->huffman.bytes && reserve(&scratch->huffman, sizeof(Huffman)))
        memset(scratch->huffman.bytes, 0, sizeof(Huffman));
    return (Huffman *)scratch->huffman.bytes;
}

bool decode_baseline(Scratch *scratch, const Request *request, const Frame *frame, Picture *out) {
    Decoder decoder = {
        .frame = *frame, .vector = !request->portable && has_vector_code(), .thorough = request->thorough};
    if (frame->width != request->width || frame->height != request->height) return false;
    if (!(decoder.huffman = kept_tables(scratch)) || !prepare_huffman(decoder.huffman, frame)) return false;

    Region wanted = request->wanted;
    int wide = 8 * frame->across, high = 8 * frame->down, margin = request->as_planes || frame->blocks <= 3 ? 0 : 2;
    decoder.mcus = (Region){MAX(wanted.left - margin, 0) / wide, MAX(wanted.top - margin, 0) / high,
                            MIN(DIVIDE_UP(wanted.right + margin, wide), frame->columns),
                            MIN(DIVIDE_UP(wanted.bottom + margin, high), frame->rows)};
    decoder.total = frame->columns * frame->rows;
    decoder.batch = decoder.huffman->batch_blocks / frame->blocks;
    bool has_slot = open_entries(scratch, request, decoder.total, &decoder.entries),
         all = has_slot || request->thorough;
    if (request->thorough && !decoder.entries.known && has_zeroed_run(frame)) return false;
    if (!read_scan(scratch, frame, all ? 0 : decoder.mcus.top, all ? frame->rows : decoder.mcus.bottom, decoder.vector,
                   &decoder.scan) ||
        !lay_out_planes(scratch, &decoder, request->as_planes ? request->shrink : 1, out))
        return false;

    if (!decode_from_start(&decoder, has_slot)) {
        if (!decoder.entries.known) return false;
        decoder.entries.known = false;
        if (!decode_from_start(&decoder, has_slot)) return false;
    }
    if (decoder.noting) save_entries(request, &decoder.entries);
    return request->as_planes || frame->count == 1 || convert_to_rgb(scratch, frame, wanted, decoder.vector, out);
}
