"""Ordinary mistakes in the kernels of kernels.c, alone and in pairs."""

from tests.causes.rig import Mistake


def single(name, kernel, description, *substitutions, kind):
    return Mistake(name, kernel, description, substitutions, (kind,))


def pair(first, second, singles=None):
    singles = singles or SINGLES
    a, b = parts = singles[first], singles[second]
    assert a.kernel == b.kernel
    description, substitutions = f"{a.description} {b.description}", a.substitutions + b.substitutions
    return Mistake(f"{first}+{second}", a.kernel, description, substitutions, a.expected + b.expected, parts)


def by_name(*mistakes):
    return {mistake.name: mistake for mistake in mistakes}


SINGLES = by_name(
    single(
        "conv_relu_at_0",
        "conv",
        "A ReLU clamps at the stored value 0, not at the zero point.",
        (
            "if (value < l->lowest) value = l->lowest;",
            "int32_t lowest = l->lowest == l->out_zero ? 0 : l->lowest;\nif (value < lowest) value = lowest;",
        ),
        kind="activation-bound",
    ),
    single(
        "conv_unsigned_weights",
        "conv",
        "The weights are read as uint8.",
        ("w = l->weights[", "w = (uint8_t)l->weights["),
        kind="signedness",
    ),
    single(
        "conv_shift_off_by_one",
        "conv",
        "The right shift is one too large, which halves every result.",
        ("int shift = m.shift;", "int shift = m.shift - 1;"),
        kind="shift",
    ),
    single(
        "conv_sum_16_bits",
        "conv",
        "The sum, bias included, is an int16 and wraps.",
        ("int32_t sum = 0;", "int16_t sum = 0;"),
        kind="sum-width",
    ),
    single(
        "conv_flipped_kernel",
        "conv",
        "The kernel is flipped along both axes, as in a textbook convolution.",
        ("tap = ky * l->kernel_w + kx", "tap = (l->kernel_h - 1 - ky) * l->kernel_w + l->kernel_w - 1 - kx"),
        kind="flipped-kernel",
    ),
    single(
        "conv_last_input_channel",
        "conv",
        "The last input channel is left out.",
        ("ic < l->in_c;", "ic < l->in_c - 1;"),
        kind="terms",
    ),
    single(
        "conv_pads_with_0",
        "conv",
        "Padding holds the stored value 0, not the zero point.",
        (": l->in_zero;", ": 0;"),
        kind="zero-padding",
    ),
    single(
        "conv_truncates",
        "conv",
        "The rescale is one 64-bit product and a plain shift, so it rounds down.",
        (
            "shift_right(high_product(value * (1 << left), m.mantissa), right)",
            "(int64_t)value * m.mantissa >> (31 - shift)",
        ),
        kind="truncation",
    ),
    single(
        "conv_input_tail",
        "conv",
        "Input channels go four at a time, and those left over are dropped.",
        ("ic < l->in_c;", "ic < l->in_c / 4 * 4;"),
        kind="terms",
    ),
    single(
        "conv_rows_run_on",
        "conv",
        "Columns have no bounds check, so the side padding reads the neighbouring row.",
        (" && ix >= 0 && ix < l->in_w", ""),
        kind="bounds-check",
    ),
    single(
        "conv_pads_both_sides",
        "conv",
        "Padding is half the kernel before the image too, where SAME with stride 2 puts it after.",
        ("- l->pad_top", "- l->kernel_h / 2"),
        ("- l->pad_left", "- l->kernel_w / 2"),
        kind="padding-side",
    ),
    single(
        "conv_first_multiplier",
        "conv",
        "Every channel takes the multiplier and shift of channel 0.",
        ("l->multipliers[oc]", "l->multipliers[0]"),
        kind="per-tensor-multiplier",
    ),
    single(
        "conv_no_bias",
        "conv",
        "The bias is never added.",
        ("sum += l->bias[oc];", ""),
        kind="bias-missing",
    ),
    single(
        "conv_offset_sign",
        "conv",
        "The input's zero point is added, not subtracted. Padding still adds nothing.",
        ("sum += (x - l->in_zero) * w;", "if (inside) sum += (x + l->in_zero) * w;"),
        kind="zero-point-sign",
    ),
    single(
        "conv_weights_oihw",
        "conv",
        "The weights are indexed as output channel, input channel, row, column.",
        (
            "(oc * l->kernel_h * l->kernel_w + tap) * l->in_c + ic",
            "(oc * l->in_c + ic) * l->kernel_h * l->kernel_w + tap",
        ),
        kind="swapped-layout",
    ),
    single(
        "conv_no_clamp",
        "conv",
        "The result is cast to int8 without any clamp, so it wraps and has no activation.",
        ("if (value < l->lowest) value = l->lowest;\n    if (value > l->highest) value = l->highest;", ""),
        kind="no-saturation",
    ),
    single(
        "conv_last_column",
        "conv",
        "The last output column is never written, and stays 0.",
        ("ox < l->out_w;", "ox < l->out_w - 1;"),
        kind="unwritten",
    ),
    single(
        "depthwise_transposed_kernel",
        "depthwise",
        "The kernel's rows and columns are swapped.",
        ("tap = ky * l->kernel_w + kx", "tap = kx * l->kernel_h + ky"),
        kind="swapped-layout",
    ),
    single(
        "depthwise_weights_chw",
        "depthwise",
        "The weights are indexed as channel, row, column.",
        ("tap * l->out_c + oc", "oc * l->kernel_h * l->kernel_w + tap"),
        kind="swapped-layout",
    ),
    single(
        "depthwise_multiplier_order",
        "depthwise",
        "With a depth multiplier, output channel c reads input c % channels, not c / multiplier.",
        ("oc / depth_multiplier", "oc % l->in_c"),
        kind="addressing",
    ),
    single(
        "depthwise_sum_not_reset",
        "depthwise",
        "The sum is reset for each pixel only, so a channel starts from the total of the one before.",
        ("int32_t sum = 0;", ""),
        ("for (int oc = 0;", "int32_t sum = 0;\nfor (int oc = 0;"),
        kind="not-reset",
    ),
    single(
        "depthwise_relu6_no_top",
        "depthwise",
        "ReLU6 has no upper limit but 127.",
        ("if (value > l->highest) value = l->highest;", "if (value > 127) value = 127;"),
        kind="activation-bound",
    ),
    single(
        "depthwise_difference_8_bits",
        "depthwise",
        "The input less its zero point is kept in an int8, and wraps.",
        ("(x - l->in_zero) * w", "(int8_t)(x - l->in_zero) * w"),
        kind="operand-width",
    ),
    single(
        "depthwise_first_row_skipped",
        "depthwise",
        "The bounds check has > for >=, so input row 0 counts as padding.",
        ("iy >= 0", "iy > 0"),
        kind="bounds-check",
    ),
    single(
        "depthwise_pads_with_0",
        "depthwise",
        "Padding holds the stored value 0, not the zero point.",
        (": l->in_zero;", ": 0;"),
        kind="zero-padding",
    ),
    single(
        "depthwise_bias_of_next",
        "depthwise",
        "Each channel takes the next one's bias, and the last reads 0.",
        ("l->bias[oc]", "l->bias[oc + 1]"),
        kind="bias",
    ),
    single(
        "fc_transposed_weights",
        "fully_connected",
        "The weights are indexed as input, output.",
        ("oc * l->in_c + ic", "ic * l->out_c + oc"),
        kind="swapped-layout",
    ),
    single(
        "fc_no_input_offset",
        "fully_connected",
        "The input's zero point is not subtracted.",
        ("(x - l->in_zero) * w", "x * w"),
        kind="zero-point-missing",
    ),
    single(
        "fc_input_tail",
        "fully_connected",
        "Inputs go eight at a time, and those left over are dropped.",
        ("ic < l->in_c;", "ic < l->in_c / 8 * 8;"),
        kind="terms",
    ),
    single(
        "fc_bias_twice",
        "fully_connected",
        "The sum starts from the bias, which is added again at the end.",
        ("int32_t sum = 0;", "int32_t sum = l->bias[oc];"),
        kind="bias",
    ),
    single(
        "fc_unsigned_input",
        "fully_connected",
        "The input is read as uint8.",
        ("int32_t x = in[ic];", "int32_t x = (uint8_t)in[ic];"),
        kind="signedness",
    ),
    single(
        "fc_no_output_offset",
        "fully_connected",
        "The output's zero point is not added.",
        ("rescale(total, m) + l->out_zero", "rescale(total, m)"),
        kind="zero-point-missing",
    ),
    single(
        "add_swapped_multipliers",
        "add",
        "Each input takes the other's multiplier.",
        ("in_zero) * (1 << 20), l->multipliers[0]", "in_zero) * (1 << 20), l->multipliers[1]"),
        ("other_zero) * (1 << 20), l->multipliers[1]", "other_zero) * (1 << 20), l->multipliers[0]"),
        kind="multiplier",
    ),
    single(
        "add_one_zero_point",
        "add",
        "The second input takes the zero point of the first.",
        ("other[i] - l->other_zero", "other[i] - l->in_zero"),
        kind="zero-point",
    ),
    single(
        "add_no_extra_bits",
        "add",
        "The inputs are rounded to the common scale without the 20 extra bits.",
        ("(in[i] - l->in_zero) * (1 << 20)", "in[i] - l->in_zero"),
        ("(other[i] - l->other_zero) * (1 << 20)", "other[i] - l->other_zero"),
        ("requantize(a + b,", "requantize((a + b) * (1 << 20),"),
        kind="operand-width",
    ),
    single(
        "add_no_relu",
        "add",
        "The fused ReLU is left out: the lower clamp is -128.",
        ("if (value < l->lowest) value = l->lowest;", "if (value < -128) value = -128;"),
        kind="activation-bound",
    ),
    single(
        "add_tail",
        "add",
        "Values go eight at a time, and those left over are never written and stay 0.",
        ("i < l->count;", "i < l->count / 8 * 8;"),
        kind="unwritten",
    ),
    single(
        "multiply_no_second_offset",
        "multiply",
        "The second input's zero point is not subtracted.",
        ("other[i] - l->other_zero", "other[i]"),
        kind="zero-point-missing",
    ),
    single(
        "multiply_q32",
        "multiply",
        "The high product shifts by 32, not 31, which halves every result.",
        ("(product + (1 << 30)) >> 31", "(product + (1LL << 31)) >> 32"),
        kind="shift",
    ),
    single(
        "multiply_rounds_toward_0",
        "multiply",
        "The final shift is a C division, which truncates toward zero.",
        ("value < 0 ? -((half - value) >> bits) : (value + half) >> bits", "value / ((int64_t)1 << bits)"),
        kind="truncation",
    ),
    single(
        "average_counts_padding",
        "average_pool",
        "The divisor is the whole window, even at the borders.",
        ("int32_t mean =", "n = l->kernel_h * l->kernel_w;\nint32_t mean ="),
        kind="zero-padding",
    ),
    single(
        "average_truncates",
        "average_pool",
        "The division does not round, and so truncates toward zero.",
        ("(sum < 0 ? sum - n / 2 : sum + n / 2) / n", "sum / n"),
        kind="truncation",
    ),
    single(
        "average_rounds_negatives_up",
        "average_pool",
        "Half the divisor is added to negative sums too, before a division toward zero.",
        ("(sum < 0 ? sum - n / 2 : sum + n / 2) / n", "(sum + n / 2) / n"),
        kind="rounding",
    ),
    single(
        "max_starts_at_0",
        "max_pool",
        "The maximum starts from 0, not -128.",
        ("best = INT8_MIN", "best = 0"),
        kind="activation-bound",
    ),
    single(
        "max_unsigned",
        "max_pool",
        "The values are compared as uint8.",
        ("int32_t x = in[", "int32_t x = (uint8_t)in["),
        ("clamp(best, l)", "clamp((int8_t)best, l)"),
        kind="signedness",
    ),
    single(
        "max_last_window_column",
        "max_pool",
        "The window's last column is left out.",
        ("kx < l->kernel_w;", "kx < l->kernel_w - 1;"),
        kind="terms",
    ),
    single(
        "quantize_truncates",
        "quantize",
        "The cast to an integer does not round, and so truncates toward zero.",
        ("roundf(steps)", "steps"),
        kind="truncation",
    ),
    single(
        "quantize_no_clamp",
        "quantize",
        "The result is cast to int8 without a clamp, and wraps.",
        ("if (value < l->lowest) value = l->lowest;\n    if (value > l->highest) value = l->highest;", ""),
        kind="no-saturation",
    ),
    single(
        "quantize_offset_sign",
        "quantize",
        "The zero point is subtracted, not added.",
        ("(steps) + l->out_zero", "(steps) - l->out_zero"),
        kind="zero-point-sign",
    ),
)

PAIRS = by_name(
    pair("conv_pads_with_0", "conv_truncates"),
    pair("conv_flipped_kernel", "conv_relu_at_0"),
    pair("conv_last_input_channel", "conv_shift_off_by_one"),
    pair("conv_no_bias", "conv_first_multiplier"),
    pair("conv_pads_with_0", "conv_input_tail"),
    pair("depthwise_transposed_kernel", "depthwise_relu6_no_top"),
    pair("depthwise_pads_with_0", "depthwise_bias_of_next"),
    pair("fc_input_tail", "fc_no_output_offset"),
    pair("add_one_zero_point", "add_no_relu"),
    pair("multiply_no_second_offset", "multiply_rounds_toward_0"),
    pair("average_counts_padding", "average_truncates"),
    pair("quantize_truncates", "quantize_no_clamp"),
)

MISTAKES = SINGLES | PAIRS
