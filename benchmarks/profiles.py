"""Times the profiles of devices beside their nearest relatives: python -m benchmarks.profiles MODEL..."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

import qconv
from qconv.analysis.race import race
from qconv.analysis.stand_in import sample_or_noise

CHIP = qconv.profile("tflite-micro").replace(rounds_twice=False, rounding="half-up", multiplier_bits=12)
RELATIVES = {
    "litert-builtin-arm": "litert-builtin",
    "xnnpack-arm": "xnnpack",
    "xnnpack-arm-a53": "xnnpack-arm",
    "esp-nn": "tflite-micro",
    "tosa": "tflite-micro",
    "tosa-single": "cmsis-nn-single",
    "pytorch-qnnpack": "onnxruntime",
    "pytorch-fbgemm": "onnxruntime",
    CHIP.replace(name="A chip with 20-bit sums that floors", sum_bits=20, rounding="floor"): "tflite-micro",
    CHIP.replace(name="A chip that truncates", rounding="truncate"): "tflite-micro",
}
LAYERS = {"3 x 3, float bias": (64, 1), "depthwise, float bias": (192, 192)}


def model_call(path, match):
    model = qconv.load(path, match, threads=1)
    return partial(model.run, list(sample_or_noise(model, None)[0].arrays))


def layer_call(channels, groups, match):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, (1, 28, 28, channels), np.uint8)
    w = rng.integers(-127, 128, (channels, channels // groups, 3, 3), np.int8)
    bias = rng.normal(size=channels).astype(np.int32 if qconv.profile(match).float_bias == "refused" else np.float32)
    options = {"group": groups, "pads": [1] * 4, "layout": "NHWC", "match": match, "threads": 1}
    return partial(
        qconv.QLinearConv(0.02, 128, w, rng.uniform(0.001, 0.002, channels), 0, 0.1, 128, bias, **options), x
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profiles", description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    columns = {path.stem: partial(model_call, path) for path in options.models}
    columns |= {name: partial(layer_call, *shape) for name, shape in LAYERS.items()}
    print(f"| Profile | Beside | {' | '.join(columns)} |\n|---|---|{'---:|' * len(columns)}")
    for match, relative in RELATIVES.items():
        races = (race({"own": call(match), "relative": call(relative)}, options.rounds) for call in columns.values())
        cells = " | ".join(f"{each.times_as_fast('own', 'relative'):.2f}" for each in races)
        print(f"| {f'`{match}`' if isinstance(match, str) else match.name} | `{relative}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
