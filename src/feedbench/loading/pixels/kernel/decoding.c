/* Chooses between our JPEG decoder and libjpeg-turbo, and lets the two be compared. */
#include <math.h>

#include "decoder.h"

Problem decode_jpeg(Scratch *scratch, const Request *request, Picture *out) {
    Frame frame;
    Request own = *request;
    if (read_frame((Bytes){request->content, request->length}, &frame)) {
        /* Without vector code, ours is the quicker only where it can skip. */
        bool skips = frame.intervals > 1 || request->slot_bytes >= sizeof(uint64_t);
        if (skips || (has_vector_code() && !request->portable)) {
            if (decode_baseline(scratch, request, &frame, out)) return NULL;
            own.thorough = true;
        }
        if (request->thorough && has_zeroed_run(&frame)) return "a part of the JPEG data is zeroed";
    }
    return decode_by_libjpeg(scratch, &own, frame.tile_index.at, out);
}

/* Copies the samples under the region to `target`, plane after plane. Returns their count; or -1 where that decoder
 * declines or refuses the file, or they are more than `room`. */
EXPORT int64_t decode_region(const Request *request, bool by_libjpeg, uint8_t *target, size_t room) {
    Scratch *scratch = own_scratch();
    Frame frame;
    Picture picture;
    if (!scratch) return -1;
    if (by_libjpeg ? decode_by_libjpeg(scratch, request, false, &picture) != NULL
                   : !read_frame((Bytes){request->content, request->length}, &frame) ||
                         !decode_baseline(scratch, request, &frame, &picture))
        return -1;
    size_t written = 0;
    Region wanted = request->wanted;
    for (const Plane *plane = picture.planes; plane < picture.planes + picture.count; plane++) {
        int left = MAX((int)(wanted.left * plane->scale_x), plane->held.left);
        int top = MAX((int)(wanted.top * plane->scale_y), plane->held.top);
        int bottom = MIN((int)ceil(wanted.bottom * plane->scale_y - 1e-9), plane->held.bottom);
        size_t count =
            (MIN((int)ceil(wanted.right * plane->scale_x - 1e-9), plane->held.right) - left) * plane->channels;
        const uint8_t *corner = plane->bytes + (left - plane->held.left) * plane->channels;
        for (int y = top; y < bottom; y++, written += count) {
            if (count > room - written) return -1;
            memcpy(target + written, corner + (y - plane->held.top) * plane->stride, count);
        }
    }
    return written;
}
