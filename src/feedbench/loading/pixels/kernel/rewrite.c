/* Rearranges JPEG files with libjpeg-turbo, without changing the size of any coefficient. */
#include "codec.h"

/* What makes a stored picture upright: first the mirrors, then the exchange of rows and columns. */
typedef struct {
    bool mirror_x, mirror_y, transpose;
} Turn;

static Turn turn_of(int orientation) {
    static const Turn turns[] = {{0, 0, 0}, {1, 0, 0}, {1, 1, 0}, {0, 1, 0}, {0, 0, 1}, {0, 1, 1}, {1, 1, 1}, {1, 0, 1}};
    return turns[orientation >= 1 && orientation <= 8 ? orientation - 1 : 0];
}

#define EXCHANGE(first, second) \
    do {                        \
        unsigned held = first;  \
        first = second;         \
        second = held;          \
    } while (0)

/* A mirror would bring the padding of a last, partial MCU into the picture. */
static bool mirrors_whole_mcus(const Decompress *in, Turn turn) {
    int across = 1, down = 1;
    for (int c = 0; in->num_components > 1 && c < in->num_components; c++) {
        across = MAX(across, in->comp_info[c].h_samp_factor);
        down = MAX(down, in->comp_info[c].v_samp_factor);
    }
    return !(turn.mirror_x && in->image_width % (8 * across)) && !(turn.mirror_y && in->image_height % (8 * down));
}

/* Room for a component's turned blocks. libjpeg allocates it along with the file's own. */
static void *request_blocks(Decompress *in, const Component *component, Turn turn) {
    unsigned across = component->h_samp_factor, down = component->v_samp_factor;
    unsigned wide = ROUND_UP(component->width_in_blocks, across), high = ROUND_UP(component->height_in_blocks, down);
    const Memory *memory = in->mem;
    if (turn.transpose) return memory->request_virt_barray(in, POOL_IMAGE, true, high, wide, across);
    return memory->request_virt_barray(in, POOL_IMAGE, true, wide, high, down);
}

/* A mirror changes the sign of the odd frequencies along it. */
static void turn_block(const int16_t *from, int16_t *to, Turn turn) {
    for (int v = 0; v < 8; v++)
        for (int u = 0; u < 8; u++) {
            bool negated = (turn.mirror_x && u % 2) != (turn.mirror_y && v % 2);
            to[turn.transpose ? 8 * u + v : 8 * v + u] = negated ? -from[8 * v + u] : from[8 * v + u];
        }
}

static void turn_blocks(Decompress *in, const Component *component, void *from, void *to, Turn turn) {
    const Memory *memory = in->mem;
    unsigned wide = component->width_in_blocks, high = component->height_in_blocks;
    for (unsigned row = 0; row < (turn.transpose ? wide : high); row++) {
        CoefficientBlock *turned = *memory->access_virt_barray(in, to, row, 1, true);
        for (unsigned column = 0; column < (turn.transpose ? high : wide); column++) {
            unsigned x = turn.transpose ? row : column, y = turn.transpose ? column : row;
            CoefficientBlock *stored = *memory->access_virt_barray(in, from, turn.mirror_y ? high - 1 - y : y, 1, false);
            turn_block(stored[turn.mirror_x ? wide - 1 - x : x], turned[column], turn);
        }
    }
}

static void transpose_table(uint16_t *table) {
    for (int v = 0; table && v < 8; v++)
        for (int u = 0; u < v; u++) EXCHANGE(table[8 * v + u], table[8 * u + v]);
}

/* Changes the decoder's description of the file, from which the encoder takes its own. */
static void transpose_frame(Decompress *in) {
    EXCHANGE(in->image_width, in->image_height);
    EXCHANGE(in->output_width, in->output_height);
    for (int slot = 0; slot < 4; slot++) transpose_table(in->tables[slot]);
    for (int c = 0; c < in->num_components; c++) {
        EXCHANGE(in->comp_info[c].h_samp_factor, in->comp_info[c].v_samp_factor);
        transpose_table(in->comp_info[c].quant_table);
    }
}

static void ignore_warning(void *codec, int level) { (void)codec, (void)level; }

/* False if the picture cannot be turned. */
static bool copy_coefficients(Decompress *in, Compress *out, int interval, Turn turn) {
    bool turns = turn.mirror_x || turn.mirror_y || turn.transpose;
    void *turned[4];
    lib.read_header(in, true);
    if (in->num_components > 4 || !mirrors_whole_mcus(in, turn)) return false;
    for (int c = 0; turns && c < in->num_components; c++) turned[c] = request_blocks(in, &in->comp_info[c], turn);
    void **stored = lib.read_coefficients(in);
    for (int c = 0; turns && c < in->num_components; c++)
        turn_blocks(in, &in->comp_info[c], stored[c], turned[c], turn);
    if (turn.transpose) transpose_frame(in);
    lib.copy_critical_parameters(in, out);
    CODING(out, lib.later)->optimize_coding = true;
    RESTART_INTERVAL(CODING(out, lib.later), lib.later) = interval;
    lib.write_coefficients(out, turns ? turned : stored);
    lib.finish_compress(out);
    return true;
}

/* Codes a file's coefficients anew: with optimal Huffman tables, with a restart marker after every `interval` MCUs if
 * that is not 0, and turned upright from the EXIF `orientation`. It copies no metadata, and the caller must have refused
 * damaged data. Returns the new length, or 0 if that cannot be done within `room`. */
EXPORT size_t rewrite_jpeg(const uint8_t *content, size_t length, int interval, int orientation, uint8_t *target,
                           unsigned long room) {
    Codec *const codecs = calloc(2, sizeof(Codec)), *const from = codecs, *const to = codecs + 1;
    if (!codecs) return 0;
    volatile size_t written = 0;
    catch_errors(from);
    catch_errors(to);
    from->errors.emit_message = ignore_warning;
    if (!setjmp(from->failure)) {
        if (!setjmp(to->failure)) {
            lib.CreateDecompress(from, lib.version, lib.decompress_bytes);
            lib.CreateCompress(to, lib.version, lib.compress_bytes);
            uint8_t *made = target;
            lib.mem_src(from, content, length);
            lib.mem_dest(to, &made, &room);
            if (copy_coefficients(&from->in, &to->out, interval, turn_of(orientation)) && made == target) written = room;
            if (made != target) free(made);
        }
    }
    lib.destroy(to);
    lib.destroy(from);
    free(codecs);
    return written;
}
