// Feeds one case's sums to the module `rescale` and checks its results. Written by qconv.
// Compile it with -Ilayer001, and run it in this folder.
module rescale_tb;
    `include "case.vh"

    reg signed [SUM_BITS-1:0] sums[0:COUNT-1];
    reg [OUTPUT_BITS-1:0] outputs[0:COUNT-1];
    reg [31:0] multipliers[0:CHANNELS-1], shifts[0:CHANNELS-1];
    reg [63:0] real_multipliers[0:CHANNELS-1];

    reg signed [63:0] sum;
    reg [31:0] multiplier, shift;
    reg [63:0] real_multiplier;
    reg in_tail;
    wire signed [31:0] result;

    rescale #(
`ifdef QCONV_FIRST_STEP  // a stage that only takes the usual first step needs neither parameter
        .FIRST_ROUNDING(FIRST_ROUNDING), .SHIFTS_FIRST(SHIFTS_FIRST),
`endif
        .PRODUCT(PRODUCT), .ROUNDING(ROUNDING), .TAIL_ROUNDING(TAIL_ROUNDING), .ROUNDS_TWICE(ROUNDS_TWICE),
        .ZERO_POINT_FIRST(ZERO_POINT_FIRST), .OVERFLOWS(OVERFLOWS)
    ) stage (
        .sum(sum), .multiplier(multiplier), .shift(shift), .real_multiplier(real_multiplier), .in_tail(in_tail),
        .output_offset(OUTPUT_OFFSET), .activation_min(ACTIVATION_MIN), .activation_max(ACTIVATION_MAX),
        .result(result)
    );

    integer i, channel, expected, wrong = 0;
    initial begin
        $readmemh({NAME, "/sums.hex"}, sums);
        $readmemh({NAME, "/output.hex"}, outputs);
        if (PRODUCT == "q31" || PRODUCT == "q15") begin
            $readmemh({NAME, "/multipliers.hex"}, multipliers);
            $readmemh({NAME, "/shifts.hex"}, shifts);
        end else begin
            $readmemh({NAME, "/real_multipliers.hex"}, real_multipliers);
        end
        for (i = 0; i < COUNT; i = i + 1) begin
            #1 channel = i % CHANNELS;
            sum = sums[i];
            multiplier = multipliers[channel];
            shift = shifts[channel];
            real_multiplier = real_multipliers[channel];
            in_tail = channel >= CHANNELS - CHANNELS % VECTOR_WIDTH;
            if (ACTIVATION_MIN < 0) expected = $signed(outputs[i]);
            else expected = outputs[i];
            // A file that is missing or short leaves unknown bits, which must not pass for equal.
            #1 if (result !== expected || ^{expected, sum} === 1'bx) begin
                if (wrong == 0)
                    $display("FAIL %0s: first at %0d (channel %0d, sum %0d): expected %0d, got %0d",
                             NAME, i, channel, sum, expected, result);
                wrong = wrong + 1;
            end
        end
        if (wrong) $fatal(1, "%0d of %0d outputs differ", wrong, COUNT);
        $display("ok   %0s: %0d outputs", NAME, COUNT);
        $finish;
    end
endmodule
