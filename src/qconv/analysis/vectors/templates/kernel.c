/* A plain convolution and every rescale rule, in C99. Put your own kernel in its place. Written by qconv.
 * It assumes two's complement, an arithmetic >>, and floats that are not contracted (-ffp-contract=off). */
#include <math.h>

#include "vectors.h"

static int64_t clamp(int64_t value, int64_t low, int64_t high)
{
    return value < low ? low : value > high ? high : value;
}

static int64_t wrap32(uint64_t value)
{
    return (int32_t)(uint32_t)value;
}

/* The input pixel that a tap joins to an output pixel of one sample, or -1 if there is none. */
static int64_t pixel_under(const struct qconv_case *c, int64_t pixel, int tap)
{
    int64_t found = 0, pitch = 1;
    for (int axis = 2; axis >= 0; axis--) {
        int64_t position = pixel % c->output_size[axis], stride = c->strides[axis];
        int64_t offset = (int64_t)(tap % c->kernel[axis]) * c->dilations[axis] - c->pads_before[axis];
        int64_t at = position * stride + offset;
        if (c->kind == QCONV_TRANSPOSED)
            at = (position - offset) % stride ? -1 : (position - offset) / stride;
        if (at < 0 || at >= c->input_size[axis])
            return -1;
        found += at * pitch;
        pitch *= c->input_size[axis];
        pixel /= c->output_size[axis];
        tap /= c->kernel[axis];
    }
    return found;
}

/* `starts` holds, for each tap, the index of its pixel's first channel in the input, or -1 in the padding. */
static int64_t one_sum(const struct qconv_case *c, const int64_t *starts, int taps, int channel)
{
    int depth = c->input_channels / c->groups, group = channel / (c->output_channels / c->groups);
    int tap_fastest = c->clipped_pairs == QCONV_TAP_FASTEST, count = 0;
    int64_t sum = qconv_at(c->bias, channel), weight_offset = qconv_at(c->weight_offsets, channel), pair = 0;
    for (int outer = 0; outer < (tap_fastest ? depth : taps); outer++) {
        for (int inner = 0; inner < (tap_fastest ? taps : depth); inner++) {
            int tap = tap_fastest ? inner : outer, i = tap_fastest ? outer : inner;
            int64_t x = starts[tap] < 0 ? -c->input_offset : qconv_at(c->input, starts[tap] + group * depth + i);
            int64_t w = qconv_at(c->weights, ((size_t)channel * taps + tap) * depth + i);
            sum += (x + c->input_offset) * (w + weight_offset);
            pair += x * w;
            if (c->clipped_pairs && ++count % 2 == 0) { /* what a 16-bit lane loses of two raw products */
                sum += clamp(pair, INT16_MIN, INT16_MAX) - pair;
                pair = 0;
            }
        }
    }
    int spare = 64 - c->sum_bits;
    sum = c->sums.type == QCONV_INT64 ? sum : wrap32(sum);
    if (c->sum_saturates)
        return clamp(sum, INT64_MIN >> spare, INT64_MAX >> spare);
    return (int64_t)((uint64_t)sum << spare) >> spare;
}

void qconv_sums(const struct qconv_case *c, int64_t *sums)
{
    int taps = c->kernel[0] * c->kernel[1] * c->kernel[2];
    int64_t starts[taps], sample_size = c->input.count / c->batch;
    int64_t pixels = (int64_t)c->output_size[0] * c->output_size[1] * c->output_size[2];
    for (int sample = 0; sample < c->batch; sample++) {
        for (int64_t pixel = 0; pixel < pixels; pixel++) {
            for (int tap = 0; tap < taps; tap++) {
                int64_t under = pixel_under(c, pixel, tap);
                starts[tap] = under < 0 ? -1 : sample * sample_size + under * c->input_channels;
            }
            for (int channel = 0; channel < c->output_channels; channel++)
                *sums++ = one_sum(c, starts, taps, channel);
        }
    }
}

/* Rounds whole + fraction, where 0 < fraction < 1 and `side` is the sign of fraction - 1/2. */
static int64_t round_from(int64_t whole, int side, enum qconv_rounding rounding)
{
    switch (rounding) {
    case QCONV_HALF_UP: return whole + (side >= 0);
    case QCONV_HALF_AWAY: return whole + (side > 0 || (side == 0 && whole >= 0));
    case QCONV_HALF_EVEN: return whole + (side > 0 || (side == 0 && (whole & 1)));
    case QCONV_TRUNCATE: return whole + (whole < 0);
    default: return whole;
    }
}

/* Rounds value / 2^shift + addend. */
static int64_t shift_right(int64_t value, int shift, int64_t addend, enum qconv_rounding rounding)
{
    uint64_t one = (uint64_t)1 << shift, fraction = (uint64_t)value & (one - 1);
    if (fraction == 0)
        return (value >> shift) + addend;
    return round_from((value >> shift) + addend, (2 * fraction > one) - (2 * fraction < one), rounding);
}

static int64_t round_real(double value, enum qconv_rounding rounding)
{
    double bounded = fmax(fmin(value, 0x1p40), -0x1p40), whole = floor(bounded), half = whole + 0.5;
    return bounded == whole ? (int64_t)whole : round_from((int64_t)whole, (bounded > half) - (bounded < half), rounding);
}

static int64_t fixed_point(const struct qconv_case *c, int channel, int64_t sum, enum qconv_rounding rounding)
{
    int64_t multiplier = qconv_at(c->multipliers, channel), shift = qconv_at(c->shifts, channel), product, bits;
    int64_t left = clamp(shift, 0, 31), early = c->rule.zero_point_first ? c->output_offset : 0;
    if (c->rule.shifts_first) {
        sum = clamp(sum, INT32_MIN, INT32_MAX) * ((int64_t)1 << left);
        sum = shift_right(sum, (int)clamp(-shift, 0, 62), 0, c->rule.first_rounding);
        product = clamp(sum, INT32_MIN, INT32_MAX) * multiplier;
        bits = 31;
    } else if (c->rule.rounds_twice) {
        product = shift_right(wrap32((uint64_t)sum << left) * multiplier, 31, 0, c->rule.first_rounding);
        bits = -shift;
    } else if (c->rule.product == QCONV_PRODUCT_Q15) {
        product = (int64_t)((uint64_t)sum * clamp((multiplier + 0x8000) >> 16, INT16_MIN, INT16_MAX));
        bits = 15 - shift;
    } else {
        product = (int64_t)((uint64_t)sum * multiplier);
        bits = 31 - shift;
    }
    return wrap32((uint64_t)shift_right(product, (int)clamp(bits, 0, 62), early, rounding) + c->output_offset - early);
}

static int64_t floating_point(const struct qconv_case *c, int channel, int64_t sum, enum qconv_rounding rounding)
{
    double multiplier = ((const double *)c->real_multipliers.data)[channel], product;
    int32_t early = c->rule.zero_point_first ? c->output_offset : 0, late = c->output_offset - early;
    if (c->rule.product == QCONV_PRODUCT_FLOAT32_FUSED)
        product = fmaf((float)sum, (float)multiplier, (float)early);
    else if (c->rule.product == QCONV_PRODUCT_FLOAT32)
        product = (float)((float)((float)sum * (float)multiplier) + (float)early);
    else
        product = (double)((double)sum * multiplier) + early;
    int64_t rounded = round_real(product, rounding);
    if (!c->rule.overflows)
        return rounded + late;
    return wrap32((rounded == wrap32(rounded) ? rounded : INT32_MIN) + late);
}

int32_t qconv_rescale(const struct qconv_case *c, int channel, int64_t sum)
{
    if (c->rule.product == QCONV_PRODUCT_NONE)
        return (int32_t)wrap32(sum);
    int in_tail = channel >= c->output_channels - c->output_channels % c->rule.vector_width;
    enum qconv_rounding rounding = in_tail ? c->rule.tail_rounding : c->rule.rounding;
    int64_t value = (c->multipliers.count ? fixed_point : floating_point)(c, channel, sum, rounding);
    return (int32_t)clamp(value, c->activation_min, c->activation_max);
}
