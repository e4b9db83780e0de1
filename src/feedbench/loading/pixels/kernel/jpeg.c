/* Decodes JPEG files with libjpeg-turbo. */
#include "codec.h"

#define FILES_PER_DECODER 64

/* The planes as the file has them: no upsampling and no conversion of colour. Rows above `wanted` skip the inverse DCT.
 */
static Problem read_planes(Scratch *scratch, Decompress *in, Region covered, Region wanted, int shrink, Picture *out) {
    int most_across = 1, most_down = 1, count = out->count = in->num_components;
    for (int c = 0; c < count; c++) {
        most_across = MAX(most_across, in->comp_info[c].h_samp_factor);
        most_down = MAX(most_down, in->comp_info[c].v_samp_factor);
    }
    int band = 8 * most_down, first = (wanted.top - covered.top) / band;
    int last = DIVIDE_UP(wanted.bottom - covered.top, band), heights[3];
    size_t starts[4] = {0};
    for (int c = 0; c < count; c++) {
        const Component *component = &in->comp_info[c];
        int side = component->DCT_scaled_size, across = component->h_samp_factor * side, unit = 8 * most_across;
        int down = heights[c] = component->v_samp_factor * side, top = covered.top * down / band;
        Plane *plane = &out->planes[c];
        *plane = (Plane){
            .stride = ROUND_UP(DIVIDE_UP((size_t)in->image_width, unit) * across, 32),
            .channels = 1,
            .held = {covered.left * across / unit, top + first * down, DIVIDE_UP(covered.right * across, unit),
                     MIN(top + last * down, DIVIDE_UP(covered.bottom * down, band))},
            .scale_x = (double)across / unit,
            .scale_y = (double)down / band,
        };
        starts[c + 1] = starts[c] + plane->stride * down * (last - first);
    }
    uint8_t *bytes = reserve(&scratch->decoded, starts[count]), *rows[3][64], **planes[] = {rows[0], rows[1], rows[2]};
    if (!bytes) return NO_MEMORY;
    for (int number = 0; number < last; number++) {
        for (int c = 0; c < count; c++) {
            Plane *plane = &out->planes[c];
            plane->bytes = bytes + starts[c];
            plane->end = bytes + scratch->decoded.size;
            COMPONENT_NEEDED(&in->comp_info[c], lib.later) = number >= first;
            for (int row = 0; row < heights[c]; row++)
                rows[c][row] = bytes + starts[c] + plane->stride * (MAX(number - first, 0) * heights[c] + row);
        }
        if (!lib.read_raw_data(in, planes, band / shrink)) return "the JPEG data ends early";
    }
    return NULL;
}

/* Exactly the pixels that Pillow gets. */
static Problem read_rgb(Scratch *scratch, Decompress *in, Region covered, Region wanted, Picture *out) {
    int first = wanted.top - covered.top, last = wanted.bottom - covered.top;
    size_t stride = 3 * (size_t)in->output_width;
    uint8_t *bytes = reserve(&scratch->decoded, stride * (last - first));
    if (!bytes) return NO_MEMORY;
    for (int number = 0; number < last; number++) {
        uint8_t *row = bytes + stride * MAX(number - first, 0);
        if (!lib.read_scanlines(in, &row, 1)) return "the JPEG data ends early";
    }
    Region held = {covered.left, wanted.top, covered.right, wanted.bottom};
    *out = (Picture){{{bytes, bytes + scratch->decoded.size, stride, 3, held, 1, 1}}, .count = 1};
    return NULL;
}

static Problem decode(Scratch *scratch, Decompress *in, Jpeg jpeg, Region wanted, int shrink, bool as_planes,
                      Picture *out) {
    Region covered = jpeg.covered;
    lib.mem_src(in, jpeg.content, jpeg.length);
    lib.read_header(in, true);
    if ((int)in->image_width != covered.right - covered.left || (int)in->image_height != covered.bottom - covered.top)
        return "the JPEG file has another size than the catalogue says";
    if (as_planes && (in->jpeg_color_space == SPACE_YCBCR || in->jpeg_color_space == SPACE_GREY)) {
        in->raw_data_out = true;
        in->scale_num = 1;
        in->scale_denom = shrink;
        lib.start_decompress(in);
        /* A lossless JPEG file has no DCT, and so no blocks. */
        if (in->comp_info[0].DCT_scaled_size >= 8 / shrink && in->output_width == DIVIDE_UP(in->image_width, shrink))
            return read_planes(scratch, in, covered, wanted, shrink, out);
        lib.abort(in);
        return decode(scratch, in, jpeg, wanted, 1, false, out);
    }
    in->out_color_space = SPACE_RGB;
    lib.start_decompress(in);
    return read_rgb(scratch, in, covered, wanted, out);
}

void close_decoder(Scratch *scratch) {
    if (scratch->decoded_files) lib.destroy(scratch->decoder.bytes);
    scratch->decoded_files = 0;
}

/* A new decoder asks the processor what it can do, which in a virtual machine takes as long as a resize. So one serves
 * many files. It must forget each file's tables, since a file without any means the standard ones, and it frees their
 * memory only when it is closed. */
Problem decode_jpeg(Scratch *scratch, Jpeg jpeg, Region wanted, int shrink, bool as_planes, Picture *out) {
    Codec *const codec = reserve(&scratch->decoder, sizeof(Codec));
    if (!codec) return NO_MEMORY;
    if (setjmp(codec->failure)) {
        explain(codec, scratch->message);
        close_decoder(scratch);
        return scratch->message;
    }
    if (scratch->decoded_files == FILES_PER_DECODER) close_decoder(scratch);
    if (!scratch->decoded_files++) {
        catch_errors(codec);
        lib.CreateDecompress(codec, lib.version, lib.decompress_bytes);
    }
    memset(codec->in.tables, 0, sizeof codec->in.tables);
    Problem problem = decode(scratch, &codec->in, jpeg, wanted, shrink, as_planes, out);
    lib.abort(codec);
    return problem;
}
