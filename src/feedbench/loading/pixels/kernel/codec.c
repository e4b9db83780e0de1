/* Attaches the libjpeg-turbo that Pillow has loaded. */
#include "codec.h"

#include <dlfcn.h>

Library lib;

static void fail(void *codec) { longjmp(((Codec *)codec)->failure, 1); }

/* A warning means damaged data, for which libjpeg would deliver grey. */
static void warn(void *codec, int level) {
    if (level < 0) fail(codec);
}

void catch_errors(Codec *codec) {
    codec->in.err = lib.std_error(&codec->errors);
    codec->errors.error_exit = fail;
    codec->errors.emit_message = warn;
}

Problem explain(Codec *codec, char *message) {
    codec->errors.format_message(codec, message);
    return message;
}

/* Given a wrong version or size, libjpeg names the right one in its error. */
static int expected_by(void (*create)(void *, int, size_t), int version) {
    static Codec codec;
    catch_errors(&codec);
    if (!setjmp(codec.failure)) create(&codec, version, 0);
    return codec.errors.msg_parm[0];
}

/* Finds libjpeg-turbo among the libraries that `module` needs. Returns the version of its interface, or 0. */
EXPORT int attach_libjpeg(const char *module) {
    void *handle = dlopen(module, RTLD_LAZY);
    /* The original libjpeg lacks this function, and scales by other rules. */
    if (!handle || !dlsym(handle, "jpeg_crop_scanline")) return 0;
#define FIND(result, name, arguments) \
    if (!(lib.name = (result(*) arguments)dlsym(handle, "jpeg_" #name))) return 0;
    LIBJPEG_FUNCTIONS(FIND)
    lib.version = expected_by(lib.CreateDecompress, 0);
    lib.later = lib.version >= 70;
    lib.decompress_bytes = expected_by(lib.CreateDecompress, lib.version);
    lib.compress_bytes = expected_by(lib.CreateCompress, lib.version);
    bool known = lib.version == 62 || lib.version == 70 || lib.version == 80;
    return known && MAX(lib.decompress_bytes, lib.compress_bytes) <= STRUCTURE_ROOM ? lib.version : 0;
}
