/* The int8 kernels of a small device, with TFLite Micro's arithmetic. Images are laid out as row, column, channel.
 *
 * rig.py cuts this file at the "kernel:" lines, and planted.py edits its text, so rewording a line can break a mistake.
 */
#include <math.h>
#include <stdint.h>

/* Stands for the real number mantissa * 2^(shift - 31). */
typedef struct {
    int32_t mantissa, shift;
} Multiplier;

typedef struct {
    const int8_t *weights;
    const int32_t *bias;
    const Multiplier *multipliers; /* one for each output channel; for add, two inputs and then the output */
    int32_t in_h, in_w, in_c, out_h, out_w, out_c, count;
    int32_t kernel_h, kernel_w, stride_h, stride_w, dilation_h, dilation_w, pad_top, pad_left;
    int32_t in_zero, other_zero, out_zero, lowest, highest;
    float out_scale;
} Layer;

static int8_t clamp(int32_t value, const Layer *l)
{
    if (value < l->lowest) value = l->lowest;
    if (value > l->highest) value = l->highest;
    return (int8_t)value;
}

/* value * mantissa / 2^31, with ties going up. The mantissa is never negative, so this cannot overflow. */
static int32_t high_product(int32_t value, int32_t mantissa)
{
    int64_t product = (int64_t)value * mantissa;
    return (int32_t)((product + (1 << 30)) >> 31);
}

/* value / 2^bits, with ties going away from zero. */
static int32_t shift_right(int32_t value, int bits)
{
    int64_t half = ((int64_t)1 << bits) / 2;
    return (int32_t)(value < 0 ? -((half - value) >> bits) : (value + half) >> bits);
}

static int32_t rescale(int32_t value, Multiplier m)
{
    int shift = m.shift;
    int left = shift > 0 ? shift : 0, right = shift > 0 ? 0 : -shift;
    return shift_right(high_product(value * (1 << left), m.mantissa), right);
}

static int8_t requantize(int32_t total, Multiplier m, const Layer *l)
{
    return clamp(rescale(total, m) + l->out_zero, l);
}

/* kernel: conv */
/* The weights are laid out as output channel, row, column, input channel. */
void conv(const Layer *l, const int8_t *in, int8_t *out)
{
    for (int oy = 0; oy < l->out_h; oy++) {
        for (int ox = 0; ox < l->out_w; ox++) {
            for (int oc = 0; oc < l->out_c; oc++) {
                int32_t sum = 0;
                for (int ky = 0; ky < l->kernel_h; ky++) {
                    for (int kx = 0; kx < l->kernel_w; kx++) {
                        int iy = oy * l->stride_h - l->pad_top + ky * l->dilation_h;
                        int ix = ox * l->stride_w - l->pad_left + kx * l->dilation_w;
                        int inside = iy >= 0 && iy < l->in_h && ix >= 0 && ix < l->in_w;
                        int tap = ky * l->kernel_w + kx;
                        for (int ic = 0; ic < l->in_c; ic++) {
                            int32_t x = inside ? in[(iy * l->in_w + ix) * l->in_c + ic] : l->in_zero;
                            int32_t w = l->weights[(oc * l->kernel_h * l->kernel_w + tap) * l->in_c + ic];
                            sum += (x - l->in_zero) * w;
                        }
                    }
                }
                sum += l->bias[oc];
                out[(oy * l->out_w + ox) * l->out_c + oc] = requantize(sum, l->multipliers[oc], l);
            }
        }
    }
}

/* kernel: depthwise */
/* The weights are laid out as row, column, output channel. Each input channel feeds a run of output channels. */
void depthwise(const Layer *l, const int8_t *in, int8_t *out)
{
    int depth_multiplier = l->out_c / l->in_c;
    for (int oy = 0; oy < l->out_h; oy++) {
        for (int ox = 0; ox < l->out_w; ox++) {
            for (int oc = 0; oc < l->out_c; oc++) {
                int ic = oc / depth_multiplier;
                int32_t sum = 0;
                for (int ky = 0; ky < l->kernel_h; ky++) {
                    for (int kx = 0; kx < l->kernel_w; kx++) {
                        int iy = oy * l->stride_h - l->pad_top + ky * l->dilation_h;
                        int ix = ox * l->stride_w - l->pad_left + kx * l->dilation_w;
                        int inside = iy >= 0 && iy < l->in_h && ix >= 0 && ix < l->in_w;
                        int tap = ky * l->kernel_w + kx;
                        int32_t x = inside ? in[(iy * l->in_w + ix) * l->in_c + ic] : l->in_zero;
                        int32_t w = l->weights[tap * l->out_c + oc];
                        sum += (x - l->in_zero) * w;
                    }
                }
                sum += l->bias[oc];
                out[(oy * l->out_w + ox) * l->out_c + oc] = requantize(sum, l->multipliers[oc], l);
            }
        }
    }
}

/* kernel: fully_connected */
/* One row of inputs. The weights are laid out as output, input. */
void fully_connected(const Layer *l, const int8_t *in, int8_t *out)
{
    for (int oc = 0; oc < l->out_c; oc++) {
        int32_t sum = 0;
        for (int ic = 0; ic < l->in_c; ic++) {
            int32_t x = in[ic];
            int32_t w = l->weights[oc * l->in_c + ic];
            sum += (x - l->in_zero) * w;
        }
        sum += l->bias[oc];
        out[oc] = requantize(sum, l->multipliers[oc], l);
    }
}

/* kernel: add */
/* Both inputs go to a common scale first, with 20 more bits so that little is lost on the way. */
void add(const Layer *l, const int8_t *in, const int8_t *other, int8_t *out)
{
    for (int i = 0; i < l->count; i++) {
        int32_t a = rescale((in[i] - l->in_zero) * (1 << 20), l->multipliers[0]);
        int32_t b = rescale((other[i] - l->other_zero) * (1 << 20), l->multipliers[1]);
        out[i] = requantize(a + b, l->multipliers[2], l);
    }
}

/* kernel: multiply */
void multiply(const Layer *l, const int8_t *in, const int8_t *other, int8_t *out)
{
    for (int i = 0; i < l->count; i++) {
        int32_t a = in[i] - l->in_zero;
        int32_t b = other[i] - l->other_zero;
        out[i] = requantize(a * b, l->multipliers[0], l);
    }
}

/* kernel: average_pool */
/* The output has the input's scale and zero point, so the stored values are averaged as they are. */
void average_pool(const Layer *l, const int8_t *in, int8_t *out)
{
    for (int oy = 0; oy < l->out_h; oy++) {
        for (int ox = 0; ox < l->out_w; ox++) {
            for (int c = 0; c < l->out_c; c++) {
                int32_t sum = 0;
                int32_t n = 0;
                for (int ky = 0; ky < l->kernel_h; ky++) {
                    for (int kx = 0; kx < l->kernel_w; kx++) {
                        int iy = oy * l->stride_h - l->pad_top + ky;
                        int ix = ox * l->stride_w - l->pad_left + kx;
                        if (iy < 0 || iy >= l->in_h || ix < 0 || ix >= l->in_w) continue;
                        sum += in[(iy * l->in_w + ix) * l->in_c + c];
                        n++;
                    }
                }
                int32_t mean = (sum < 0 ? sum - n / 2 : sum + n / 2) / n;
                out[(oy * l->out_w + ox) * l->out_c + c] = clamp(mean, l);
            }
        }
    }
}

/* kernel: max_pool */
void max_pool(const Layer *l, const int8_t *in, int8_t *out)
{
    for (int oy = 0; oy < l->out_h; oy++) {
        for (int ox = 0; ox < l->out_w; ox++) {
            for (int c = 0; c < l->out_c; c++) {
                int32_t best = INT8_MIN;
                for (int ky = 0; ky < l->kernel_h; ky++) {
                    for (int kx = 0; kx < l->kernel_w; kx++) {
                        int iy = oy * l->stride_h - l->pad_top + ky;
                        int ix = ox * l->stride_w - l->pad_left + kx;
                        if (iy < 0 || iy >= l->in_h || ix < 0 || ix >= l->in_w) continue;
                        int32_t x = in[(iy * l->in_w + ix) * l->in_c + c];
                        if (x > best) best = x;
                    }
                }
                out[(oy * l->out_w + ox) * l->out_c + c] = clamp(best, l);
            }
        }
    }
}

/* kernel: quantize */
void quantize(const Layer *l, const float *in, int8_t *out)
{
    for (int i = 0; i < l->count; i++) {
        float steps = in[i] / l->out_scale;
        out[i] = clamp((int32_t)roundf(steps) + l->out_zero, l);
    }
}
