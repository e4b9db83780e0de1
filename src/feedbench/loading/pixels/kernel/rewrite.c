/* Rearranges JPEG files with libjpeg-turbo, without changing a coefficient. */
#include "codec.h"

/* Codes a file's coefficients anew, with a restart marker after every `interval` MCUs and optimal Huffman tables.
 * Returns the new length; or 0, and a message. */
EXPORT size_t add_restarts(const uint8_t *content, size_t length, int interval, uint8_t *target, unsigned long room,
                           char *message) {
    Codec *const codecs = calloc(2, sizeof(Codec)), *const from = codecs, *const to = codecs + 1;
    strcpy(message, NO_MEMORY);
    if (!codecs) return 0;
    volatile size_t written = 0;
    catch_errors(from);
    catch_errors(to);
    if (setjmp(from->failure)) {
        explain(from, message);
    } else if (setjmp(to->failure)) {
        explain(to, message);
    } else {
        lib.CreateDecompress(from, lib.version, lib.decompress_bytes);
        lib.CreateCompress(to, lib.version, lib.compress_bytes);
        lib.mem_src(from, content, length);
        lib.read_header(from, true);
        void *coefficients = lib.read_coefficients(from);
        lib.copy_critical_parameters(from, to);
        CODING(to, lib.later)->optimize_coding = true;
        RESTART_INTERVAL(CODING(to, lib.later), lib.later) = interval;
        uint8_t *made = target;
        lib.mem_dest(to, &made, &room);
        lib.write_coefficients(to, coefficients);
        lib.finish_compress(to);
        if (made == target) {
            written = room;
        } else {
            free(made);
            strcpy(message, "the rearranged file is too large");
        }
    }
    lib.destroy(to);
    lib.destroy(from);
    free(codecs);
    return written;
}
