"""These mistakes were written after the solver, without sight of it."""

from tests.causes import planted
from tests.causes.planted import by_name, pair, single

SINGLES = by_name(
    single(
        "conv_row_pitch_is_height",
        "conv",
        "The input's rows are taken to be as long as the image is high.",
        ("in[(iy * l->in_w + ix)", "in[(iy * l->in_h + ix)"),
        kind="addressing",
    ),
    single(
        "conv_weights_stall_on_padding",
        "conv",
        "The weight pointer does not move past a tap in the padding, so the later taps take earlier weights.",
        ("int32_t sum = 0;", "int32_t sum = 0;\nint next = 0;"),
        ("int tap = ky * l->kernel_w + kx;", "if (!inside) continue;\nint tap = next++;"),
        kind="addressing",
    ),
    single(
        "conv_tail_overrun",
        "conv",
        "Input channels go four at a time with no mask, so the last group runs on into the next pixel and tap.",
        ("ic < l->in_c;", "ic < (l->in_c + 3) / 4 * 4;"),
        kind="terms",
    ),
    single(
        "conv_middle_lanes_swapped",
        "conv",
        "Each full group of four weights is unpacked in the order 0, 2, 1, 3, while the inputs stay in order.",
        (
            "int32_t w =",
            "int lane = ic < l->in_c / 4 * 4 ? (ic & ~3) | (ic & 1) << 1 | (ic & 2) >> 1 : ic;\nint32_t w =",
        ),
        ("+ tap) * l->in_c + ic]", "+ tap) * l->in_c + lane]"),
        kind="addressing",
    ),
    single(
        "conv_odd_channel_shift",
        "conv",
        "Output channels go two at a time, and the second has its own mantissa but the shift of the first.",
        ("l->multipliers[oc]", "(Multiplier){l->multipliers[oc].mantissa, l->multipliers[oc & ~1].shift}"),
        kind="shift",
    ),
    single(
        "conv_clamp_before_offset",
        "conv",
        "The clamp comes before the output's zero point is added, and the result is then cast to int8.",
        ("clamp(rescale(total, m) + l->out_zero, l)", "(int8_t)(clamp(rescale(total, m), l) + l->out_zero)"),
        kind="activation-bound",
    ),
    single(
        "conv_no_column_stride",
        "conv",
        "The window moves by one column, whatever the stride.",
        ("ox * l->stride_w", "ox"),
        kind="window",
    ),
    single(
        "conv_reads_row_below",
        "conv",
        "The bounds check has <= for <, so the bottom padding reads the zeros that lie after the image.",
        ("iy < l->in_h", "iy <= l->in_h"),
        kind="bounds-check",
    ),
    single(
        "depthwise_multiplier_of_input",
        "depthwise",
        "With a depth multiplier, the multiplier and shift are indexed by input channel, not output channel.",
        ("l->multipliers[oc]", "l->multipliers[ic]"),
        kind="multiplier",
    ),
    single(
        "depthwise_unrolled_tap_repeated",
        "depthwise",
        "In the unrolled 3 by 3 window, the last tap takes the weight of the one before it.",
        ("l->weights[tap * l->out_c + oc]", "l->weights[(tap == 8 ? 7 : tap) * l->out_c + oc]"),
        kind="addressing",
    ),
    single(
        "depthwise_columns_checked_by_height",
        "depthwise",
        "Columns are checked against the image's height, so those beyond it count as padding.",
        ("ix < l->in_w;", "ix < l->in_h;"),
        kind="bounds-check",
    ),
    single(
        "fc_rows_aligned",
        "fully_connected",
        "The rows of weights are taken to be padded to a multiple of four bytes, but they are packed.",
        ("oc * l->in_c + ic", "oc * ((l->in_c + 3) & ~3) + ic"),
        kind="addressing",
    ),
    single(
        "fc_pairs_saturate",
        "fully_connected",
        "Neighbouring products are added in pairs that saturate at 16 bits, as pmaddubsw does on the input plus 128.",
        ("int32_t sum = 0;", "int32_t sum = 0, two = 0;"),
        (
            "sum += (x - l->in_zero) * w;",
            "two += (x + 128) * w;\n"
            "sum -= (l->in_zero + 128) * w;\n"
            "if (ic % 2 == 0 && ic + 1 < l->in_c) continue;\n"
            "sum += two > INT16_MAX ? INT16_MAX : two < INT16_MIN ? INT16_MIN : two;\n"
            "two = 0;",
        ),
        kind="16-bit-clipping",
    ),
    single(
        "fc_folded_offset_of_first_row",
        "fully_connected",
        "The input's zero point is folded into the bias with the sum of the first row of weights, for every row.",
        ("sum += (x - l->in_zero) * w;", "sum += x * w - l->in_zero * l->weights[ic];"),
        kind="bias",
    ),
    single(
        "add_offset_precedence",
        "add",
        "Brackets are missing, so the second input's zero point is scaled by 2^20 but its value is not.",
        ("(other[i] - l->other_zero) * (1 << 20)", "other[i] - l->other_zero * (1 << 20)"),
        kind="terms",
    ),
    single(
        "add_second_input_late",
        "add",
        "The second input has one pipeline register too many, so each value is added to that of the place before.",
        ("other[i]", "(i ? other[i - 1] : 0)"),
        kind="addressing",
    ),
    single(
        "add_output_offset_of_input",
        "add",
        "The output takes the zero point of the first input.",
        ("rescale(total, m) + l->out_zero", "rescale(total, m) + l->in_zero"),
        kind="zero-point",
    ),
    single(
        "multiply_broadcasts_first_pixel",
        "multiply",
        "The broadcast path is taken, so every pixel is multiplied by the second input's first pixel.",
        ("other[i]", "other[i % l->out_c]"),
        kind="addressing",
    ),
    single(
        "multiply_half_too_large",
        "multiply",
        "The final shift rounds by adding a whole step, not half of one.",
        ("((int64_t)1 << bits) / 2", "(int64_t)1 << bits"),
        kind="rounding",
    ),
    single(
        "average_coarse_reciprocal",
        "average_pool",
        "The division is a product with 256 / n rounded down to an integer, which makes most means a little small.",
        ("(sum < 0 ? sum - n / 2 : sum + n / 2) / n", "shift_right(sum * (256 / n), 8)"),
        kind="multiplier-precision",
    ),
    single(
        "average_sum_8_bits",
        "average_pool",
        "The sum has the type of the values, int8, and wraps.",
        ("int32_t sum = 0;", "int8_t sum = 0;"),
        kind="sum-width",
    ),
    single(
        "max_breaks_at_padding",
        "max_pool",
        "Padding ends the window's row with break, not continue, so a window that starts in the padding sees nothing.",
        ("ix >= l->in_w) continue;", "ix >= l->in_w) break;"),
        kind="bounds-check",
    ),
    single(
        "max_compares_by_difference",
        "max_pool",
        "Values are compared by the sign of an 8-bit difference, which wraps when they are far apart.",
        ("if (x > best) best = x;", "if (best == INT8_MIN || (int8_t)(x - best) > 0) best = x;"),
        kind="operand-width",
    ),
    single(
        "quantize_adds_half",
        "quantize",
        "Rounding adds 0.5 and casts toward zero, so negative values come out one too high.",
        ("(int32_t)roundf(steps)", "(int32_t)(steps + 0.5f)"),
        kind="rounding",
    ),
    single(
        "quantize_integer_reciprocal",
        "quantize",
        "The reciprocal of the scale is kept in an integer, and loses its fraction.",
        ("in[i] / l->out_scale", "in[i] * (int32_t)(1 / l->out_scale)"),
        kind="multiplier-precision",
    ),
)

_ALL_SINGLES = planted.SINGLES | SINGLES

PAIRS = by_name(
    pair("conv_reads_row_below", "conv_odd_channel_shift", _ALL_SINGLES),
    pair("conv_middle_lanes_swapped", "conv_truncates", _ALL_SINGLES),
    pair("conv_no_column_stride", "conv_no_bias", _ALL_SINGLES),
    pair("depthwise_columns_checked_by_height", "depthwise_relu6_no_top", _ALL_SINGLES),
    pair("fc_folded_offset_of_first_row", "fc_input_tail", _ALL_SINGLES),
    pair("add_output_offset_of_input", "add_tail", _ALL_SINGLES),
    pair("average_coarse_reciprocal", "average_counts_padding", _ALL_SINGLES),
    pair("quantize_adds_half", "quantize_no_clamp", _ALL_SINGLES),
)

MISTAKES = SINGLES | PAIRS
