/* Decodes any kind of JPEG file with libjpeg-turbo, and says what is wrong with a damaged one. */
#include "codec.h"
#include "decoder.h"

#define FILES_PER_DECODER 64

typedef struct {
    Codec codec;
    const Request *request;
    bool in_header, tiled;
} Reader;

/* What libjpeg warns of in a header leaves the picture whole, and so does padding. After any other warning it would
 * deliver grey, or blocks out of place. Its versions number their messages differently, but word them alike. */
static void judge_warning(void *argument, int level) {
    Reader *reader = argument;
    if (level >= 0 || reader->in_header) return;
    char message[MESSAGE_BYTES];
    explain(&reader->codec, message);
    if (strstr(message, "Invalid SOS parameters")) return;
    if (strstr(message, "extraneous bytes") && !reader->tiled) {
        /* The source, which begins with its next byte, stands right after them. */
        const uint8_t *after = *(const uint8_t **)reader->codec.in.src;
        size_t count = MIN(reader->codec.errors.msg_parm[0], after - reader->request->content);
        if (count <= reader->request->length && is_padding(after - count, count)) return;
    }
    longjmp(reader->codec.failure, 1);
}

/* The planes as the file has them: no upsampling and no conversion of colour. Unwanted rows skip the inverse DCT. */
static Problem read_planes(Scratch *scratch, Decompress *in, const Request *request, Picture *out) {
    int most_across = 1, most_down = 1, count = out->count = in->num_components;
    for (int c = 0; c < count; c++) {
        most_across = MAX(most_across, in->comp_info[c].h_samp_factor);
        most_down = MAX(most_down, in->comp_info[c].v_samp_factor);
    }
    int band = 8 * most_down, first = request->wanted.top / band, last = DIVIDE_UP(request->wanted.bottom, band);
    int heights[3];
    size_t starts[4] = {0};
    for (int c = 0; c < count; c++) {
        const Component *component = &in->comp_info[c];
        int side = component->DCT_scaled_size, across = component->h_samp_factor * side, unit = 8 * most_across;
        int down = heights[c] = component->v_samp_factor * side;
        out->planes[c] = (Plane){
            .stride = ROUND_UP(DIVIDE_UP((size_t)request->width, unit) * across, 32),
            .channels = 1,
            .held = {0, first * down, DIVIDE_UP(request->width * across, unit),
                     MIN(last * down, DIVIDE_UP(request->height * down, band))},
            .scale_x = (double)across / unit,
            .scale_y = (double)down / band,
        };
        starts[c + 1] = starts[c] + out->planes[c].stride * down * (last - first);
    }
    uint8_t *bytes = reserve(&scratch->decoded, starts[count]), *rows[3][64], **planes[] = {rows[0], rows[1], rows[2]};
    if (!bytes) return NO_MEMORY;
    for (int number = 0; number < (request->thorough ? DIVIDE_UP(request->height, band) : last); number++) {
        bool wanted = number >= first && number < last;
        for (int c = 0; c < count; c++) {
            Plane *plane = &out->planes[c];
            plane->bytes = bytes + starts[c];
            plane->end = bytes + scratch->decoded.size;
            COMPONENT_NEEDED(&in->comp_info[c], lib.later) = wanted;
            for (int row = 0; row < heights[c]; row++)
                rows[c][row] = bytes + starts[c] + plane->stride * ((wanted ? number - first : 0) * heights[c] + row);
        }
        if (!lib.read_raw_data(in, planes, band / request->shrink)) return "the JPEG data ends early";
    }
    return NULL;
}

/* Exactly the pixels that Pillow gets. */
static Problem read_rgb(Scratch *scratch, Decompress *in, const Request *request, Picture *out) {
    int first = request->wanted.top, last = request->wanted.bottom;
    size_t stride = 3 * (size_t)request->width;
    uint8_t *bytes = reserve(&scratch->decoded, stride * (last - first + 1));
    if (!bytes) return NO_MEMORY;
    for (int number = 0; number < (request->thorough ? request->height : last); number++) {
        uint8_t *row = bytes + stride * ((number >= first && number < last ? number : last) - first);
        if (!lib.read_scanlines(in, &row, 1)) return "the JPEG data ends early";
    }
    out->planes[0] = (Plane){bytes, bytes + scratch->decoded.size, stride, 3, {0, first, request->width, last}, 1, 1};
    out->count = 1;
    return NULL;
}

static Problem decode(Scratch *scratch, Reader *reader, bool as_planes, Picture *out) {
    const Request *request = reader->request;
    Decompress *in = &reader->codec.in;
    lib.mem_src(in, request->content, request->length);
    reader->in_header = true;
    lib.read_header(in, true);
    reader->in_header = false;
    if ((int)in->image_width != request->width || (int)in->image_height != request->height)
        return "the JPEG file has another size than was noted for it";
    if (as_planes && (in->jpeg_color_space == SPACE_YCBCR || in->jpeg_color_space == SPACE_GREY)) {
        int shrink = in->scale_denom = request->shrink;
        in->raw_data_out = true;
        in->scale_num = 1;
        lib.start_decompress(in);
        /* A lossless JPEG file has no DCT, and so no blocks. */
        if (in->comp_info[0].DCT_scaled_size >= 8 / shrink && in->output_width == DIVIDE_UP(in->image_width, shrink))
            return read_planes(scratch, in, request, out);
        lib.abort(in);
        return decode(scratch, reader, false, out);
    }
    in->out_color_space = SPACE_RGB;
    lib.start_decompress(in);
    return read_rgb(scratch, in, request, out);
}

void close_libjpeg(Scratch *scratch) {
    if (scratch->decoded_files) lib.destroy(scratch->decoder.bytes);
    scratch->decoded_files = 0;
}

/* A new decoder asks the processor what it can do, which in a virtual machine takes as long as a resize. So one serves
 * many files. It must forget each file's tables, since a file without any means the standard ones, and it frees their
 * memory only when it is closed. */
Problem decode_by_libjpeg(Scratch *scratch, const Request *request, bool tiled, Picture *out) {
    Reader *const reader = reserve(&scratch->decoder, sizeof(Reader));
    if (!reader) return NO_MEMORY;
    Codec *const codec = &reader->codec;
    reader->request = request;
    reader->tiled = tiled;
    if (setjmp(codec->failure)) {
        explain(codec, scratch->message);
        close_libjpeg(scratch);
        return scratch->message;
    }
    if (scratch->decoded_files == FILES_PER_DECODER) close_libjpeg(scratch);
    if (!scratch->decoded_files++) {
        catch_errors(codec);
        codec->errors.emit_message = judge_warning;
        lib.CreateDecompress(codec, lib.version, lib.decompress_bytes);
    }
    memset(codec->in.tables, 0, sizeof codec->in.tables);
    Problem problem = decode(scratch, reader, request->as_planes, out);
    if (!problem && request->thorough) lib.finish_decompress(codec);
    lib.abort(codec);
    return problem;
}
