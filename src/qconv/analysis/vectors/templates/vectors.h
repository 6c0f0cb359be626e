/* The types that every case.h fills in, and the two functions under test. Written by qconv. */
#ifndef QCONV_VECTORS_H
#define QCONV_VECTORS_H

#include <stddef.h>
#include <stdint.h>

enum qconv_type { QCONV_INT8, QCONV_UINT8, QCONV_INT16, QCONV_UINT16, QCONV_INT32, QCONV_INT64, QCONV_FLOAT64 };
enum qconv_kind { QCONV_CONV, QCONV_GROUPED, QCONV_DEPTHWISE, QCONV_FULLY_CONNECTED, QCONV_TRANSPOSED };
enum qconv_pairs { QCONV_UNCLIPPED, QCONV_CHANNEL_FASTEST, QCONV_TAP_FASTEST };
enum qconv_rounding { QCONV_HALF_UP, QCONV_HALF_AWAY, QCONV_HALF_EVEN, QCONV_FLOOR, QCONV_TRUNCATE };
enum qconv_product {
    QCONV_PRODUCT_NONE, /* the output is the sum */
    QCONV_PRODUCT_Q31,
    QCONV_PRODUCT_Q15,
    QCONV_PRODUCT_FLOAT32,
    QCONV_PRODUCT_FLOAT32_FUSED,
    QCONV_PRODUCT_FLOAT64
};

struct qconv_array {
    const void *data;
    size_t count; /* 0 if the case has no such array */
    enum qconv_type type;
};

struct qconv_rule {
    enum qconv_product product;
    enum qconv_rounding rounding;
    int rounds_twice, zero_point_first, overflows;
    int vector_width; /* channels past the last whole multiple of this take tail_rounding */
    enum qconv_rounding tail_rounding;
    enum qconv_rounding first_rounding; /* of a rule that rounds twice */
    int shifts_first;
};

/* Sizes are depth, height and width. A layer with fewer axes has ones in front. */
struct qconv_case {
    const char *name, *tensor;
    enum qconv_kind kind;
    int batch, input_channels, output_channels, groups;
    int input_size[3], output_size[3], kernel[3], strides[3], dilations[3], pads_before[3];
    int32_t input_offset, output_offset, activation_min, activation_max;
    enum qconv_pairs clipped_pairs;
    struct qconv_rule rule;
    struct qconv_array input, sums, output; /* [batch][depth][height][width][channel] */
    struct qconv_array weights;             /* [output channel][depth][height][width][input channel in the group] */
    struct qconv_array weight_offsets, bias, multipliers, shifts, real_multipliers; /* [output channel] */
    int sum_bits, sum_saturates; /* a finished sum wraps or saturates at this width */
};

/* An element of an integer array, or the bits of a double. */
static inline int64_t qconv_at(struct qconv_array array, size_t i)
{
    union { double real; int64_t bits; } pun;
    switch (array.type) {
    case QCONV_INT8: return ((const int8_t *)array.data)[i];
    case QCONV_UINT8: return ((const uint8_t *)array.data)[i];
    case QCONV_INT16: return ((const int16_t *)array.data)[i];
    case QCONV_UINT16: return ((const uint16_t *)array.data)[i];
    case QCONV_INT32: return ((const int32_t *)array.data)[i];
    case QCONV_INT64: return ((const int64_t *)array.data)[i];
    default: pun.real = ((const double *)array.data)[i]; return pun.bits;
    }
}

/* Fills sums[0] to sums[c->sums.count - 1] from the input, weights, offsets and bias. */
void qconv_sums(const struct qconv_case *c, int64_t *sums);

/* The output for one sum of one channel. */
int32_t qconv_rescale(const struct qconv_case *c, int channel, int64_t sum);

#endif
