/* The part of libjpeg's binary interface that jpeg.c uses.
 *
 * The kernel borrows the libjpeg-turbo that Pillow has loaded, for which no header is installed. The structures begin
 * alike in its versions 62, 70 and 80, but for the fields that `later` accounts for, and the library tells its version
 * and their full sizes itself. The names are those of jpeglib.h.
 */
#ifndef LIBJPEG_H
#define LIBJPEG_H

#include <stddef.h>
#include <stdint.h>

enum { SPACE_GREY = 1, SPACE_RGB = 2, SPACE_YCBCR = 3 };
#define STRUCTURE_ROOM 2048

typedef struct {
    void (*error_exit)(void *);
    void (*emit_message)(void *, int level);
    void (*output_message)(void *);
    void (*format_message)(void *, char *);
    void (*reset_error_mgr)(void *);
    int msg_code;
    int msg_parm[20];
    char rest[256];
} Errors;

enum { POOL_IMAGE = 1 };
typedef int16_t CoefficientBlock[64];

typedef struct {
    void *allocators[5];
    void *(*request_virt_barray)(void *, int pool, int zeroed, unsigned wide, unsigned high, unsigned rows_at_once);
    void *others[2];
    CoefficientBlock **(*access_virt_barray)(void *, void *array, unsigned row, unsigned rows, int writable);
} Memory;

#define COMMON_FIELDS                   \
    Errors *err;                        \
    void *mem, *progress, *client_data; \
    int is_decompressor, global_state

typedef struct {
    int component_id, component_index, h_samp_factor, v_samp_factor, quant_tbl_no, dc_tbl_no, ac_tbl_no;
    unsigned width_in_blocks, height_in_blocks;
    int DCT_scaled_size;
    int rest[10]; /* See COMPONENT_NEEDED. */
    void *quant_table, *dct_table;
} Component;
#define COMPONENT_NEEDED(component, later) ((component)->rest[2 + (later)])

typedef struct {
    COMMON_FIELDS;
    void *src;
    unsigned image_width, image_height;
    int num_components, jpeg_color_space, out_color_space;
    unsigned scale_num, scale_denom;
    double output_gamma;
    int buffered_image, raw_data_out, other_options[10];
    unsigned output_width, output_height;
    int other_outputs[4];
    void *colormap;
    unsigned output_scanline;
    int scan_counters[4];
    void *coef_bits, *tables[12];
    int data_precision;
    Component *comp_info;
} Decompress;

typedef struct {
    int num_scans;
    void *scan_info;
    int raw_data_in, arith_code, optimize_coding, CCIR601_sampling;
    int rest[4]; /* See RESTART_INTERVAL. */
} Coding;
#define RESTART_INTERVAL(coding, later) ((coding)->rest[2 + (later)])

typedef struct {
    COMMON_FIELDS;
    void *dest;
    int input[4];
    double input_gamma;
    int frame[3];
    void *tables[13];
    uint8_t arithmetic[48];
    Coding coding; /* From version 70 on, it lies 32 bytes further. */
} Compress;
#define CODING(compress, later) ((Coding *)((char *)(compress) + offsetof(Compress, coding) + 32 * (later)))

#define LIBJPEG_FUNCTIONS(X)                                    \
    X(Errors *, std_error, (Errors *))                          \
    X(void, CreateDecompress, (void *, int, size_t))            \
    X(void, CreateCompress, (void *, int, size_t))              \
    X(void, destroy, (void *))                                  \
    X(void, abort, (void *))                                    \
    X(void, mem_src, (void *, const uint8_t *, unsigned long))  \
    X(void, mem_dest, (void *, uint8_t **, unsigned long *))    \
    X(int, read_header, (void *, int))                          \
    X(int, start_decompress, (void *))                          \
    X(unsigned, read_scanlines, (void *, uint8_t **, unsigned)) \
    X(unsigned, read_raw_data, (void *, uint8_t ***, unsigned)) \
    X(int, finish_decompress, (void *))                         \
    X(void *, read_coefficients, (void *))                      \
    X(void, copy_critical_parameters, (void *, void *))         \
    X(void, write_coefficients, (void *, void *))               \
    X(void, finish_compress, (void *))

#endif
