// A behavioural model of every rescale rule, in integers alone. Put your own stage in its place. Written by qconv.
module rescale #(
    parameter PRODUCT = "q31",
    parameter ROUNDING = "half-away",
    parameter TAIL_ROUNDING = "half-away",
    parameter ROUNDS_TWICE = 1,
    parameter ZERO_POINT_FIRST = 0,
    parameter OVERFLOWS = 0,
    parameter FIRST_ROUNDING = "half-up",
    parameter SHIFTS_FIRST = 0
) (
    input signed [63:0] sum,
    input signed [31:0] multiplier,  // with shift, for the products "q31" and "q15"
    input signed [31:0] shift,
    input [63:0] real_multiplier,    // the bits of a double, for the other products
    input in_tail,
    input signed [31:0] output_offset,
    input signed [31:0] activation_min,
    input signed [31:0] activation_max,
    output signed [31:0] result
);
    localparam FIXED_POINT = PRODUCT == "q31" || PRODUCT == "q15";
    localparam integer WIDTH = FIXED_POINT ? 64 : 192;
    localparam integer SIGNIFICANT = PRODUCT == "float64" ? 53 : 24;
    typedef logic signed [WIDTH-1:0] number;

    function automatic number clamp(input number value, input number low, input number high);
        clamp = value < low ? low : value > high ? high : value;
    endfunction

    function automatic number wrap32(input number value);
        wrap32 = $signed(value[31:0]);
    endfunction

    function automatic number saturate32(input number value);
        saturate32 = clamp(value, -(number'(1) <<< 31), (number'(1) <<< 31) - 1);
    endfunction

    // Rounds value / 2**bits + addend.
    function automatic number shift_and_add(input number value, input integer bits, input number addend,
                                            input [8*9-1:0] rounding);
        number whole, fraction, half;
        logic up;
        whole = value >>> bits;
        fraction = value - (whole <<< bits);
        whole = whole + addend;
        half = (number'(1) <<< bits) >>> 1;
        case (rounding)
            "half-up": up = fraction >= half;
            "half-away": up = fraction > half || (fraction == half && whole >= 0);
            "half-even": up = fraction > half || (fraction == half && whole[0]);
            "truncate": up = whole < 0;
            "floor": up = 0;
            default: up = 1'bx;
        endcase
        shift_and_add = fraction != 0 && up ? whole + 1 : whole;
    endfunction

    function automatic number shift_right(input number value, input integer bits, input [8*9-1:0] rounding);
        shift_right = shift_and_add(value, bits, 0, rounding);
    endfunction

    // What storing a value in a float does to it.
    function automatic number to_float(input number value);
        integer excess;
        excess = $clog2((value < 0 ? -value : value) + 1) - SIGNIFICANT;
        to_float = excess > 0 ? shift_right(value, excess, "half-even") <<< excess : value;
    endfunction

    function automatic number fixed_point(input number value, input number factor, input integer left,
                                          input [8*9-1:0] rounding);
        integer bits;
        number early;
        if (SHIFTS_FIRST) begin
            value = shift_right(saturate32(value) <<< clamp(left, 0, 31), clamp(-left, 0, 62), FIRST_ROUNDING);
            value = saturate32(value) * factor;
            bits = 31;
        end else if (ROUNDS_TWICE) begin
            value = shift_right(wrap32(value <<< clamp(left, 0, 31)) * factor, 31, FIRST_ROUNDING);
            bits = -left;
        end else if (PRODUCT == "q15") begin
            value = value * clamp((factor + 32768) >>> 16, -32768, 32767);
            bits = 15 - left;
        end else begin
            value = value * factor;
            bits = 31 - left;
        end
        early = ZERO_POINT_FIRST ? output_offset : 0;
        fixed_point = wrap32(shift_and_add(value, clamp(bits, 0, 62), early, rounding) + output_offset - early);
    endfunction

    function automatic number floating_point(input number value, input [63:0] factor, input [8*9-1:0] rounding);
        number mantissa, early;
        integer point;
        mantissa = {factor[62:52] != 0, factor[51:0]};
        // The factor is mantissa / 2**point. Past these bounds every product saturates, or only its sign matters.
        point = clamp(1075 - $signed({1'b0, factor[62:52]}), 0, 170);
        early = ZERO_POINT_FIRST ? output_offset : 0;
        value = to_float(value) * (factor[63] ? -mantissa : mantissa);
        if (PRODUCT != "float32-fused") value = to_float(value);
        value = shift_right(to_float(value + (early <<< point)), point, rounding);
        if (OVERFLOWS && value != wrap32(value)) value = -(number'(1) <<< 31);
        value = value + output_offset - early;
        floating_point = OVERFLOWS ? wrap32(value) : value;
    endfunction

    logic [8*9-1:0] rounding;
    number clamped;
    always @(sum, multiplier, shift, real_multiplier, in_tail, output_offset, activation_min, activation_max) begin
        rounding = in_tail ? TAIL_ROUNDING : ROUNDING;
        if (FIXED_POINT) clamped = fixed_point(sum, multiplier, shift, rounding);
        else clamped = floating_point(sum, real_multiplier, rounding);
        clamped = clamp(clamped, activation_min, activation_max);
    end
    assign result = clamped[31:0];
endmodule
