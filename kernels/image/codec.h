/* Image files, to and from tensors of shape [height, width, channels]. The pixels equal those of TensorFlow's codecs.
 */
#pragma once

#include "kernels/kernel.h"
#include "kernels/strings/buffer.h"

/* A small file can claim any size. */
int image_check_size(const char *format, int64_t width, int64_t height, Status *status);

typedef struct JpegDecoding {
    int channels; /* 0 for the file's own. */
    int ratio;
    bool fancy_upscaling, accurate, recover_truncated;
    float acceptable_fraction;
    const int32_t *crop; /* Top, left, height and width, or NULL. */
} JpegDecoding;

Tensor *decode_jpeg(Call *call, const String *file, const JpegDecoding *options);
int read_jpeg_shape(const String *file, Shape *ret, Status *status);

typedef struct JpegEncoding {
    int quality;
    bool progressive, optimize, chroma_downsampling;
    int density_unit, x_density, y_density;
    String *xmp; /* The whole marker, or NULL. */
} JpegEncoding;

/* The image is uint8, with 1 or 3 channels. */
int encode_jpeg(const Tensor *image, const JpegEncoding *options, Buffer *file);

/* The result is uint16 if the file has 16 bits and `keep_16_bits` is set, and otherwise uint8. */
Tensor *decode_png(const String *file, int channels, bool keep_16_bits, Status *status);
/* `dims` are the height, width and channels of uint8 or uint16 `pixels`. */
int encode_png(const void *pixels, DType dtype, const int64_t *dims, int compression, Buffer *file);
