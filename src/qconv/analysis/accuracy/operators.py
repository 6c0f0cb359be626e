"""What the operators of every format do to values, under one spelling."""

import re


def plain(kind: str) -> str:
    """AVERAGE_POOL_2D, AveragePool and com.microsoft.QLinearAveragePool all give "averagepool"."""
    name = re.sub(r"^(com\.microsoft\.|CUSTOM )?(QLinear|Nhwc|Fused)?|_?(2D|V\d)$|_", "", kind).lower()
    return _SYNONYMS.get(name, name)


def _kinds(words: str) -> frozenset[str]:
    return frozenset(words.split())


_SYNONYMS = {
    "logistic": "sigmoid",
    "concatenation": "concat",
    "pack": "concat",
    "quantizelinear": "quantize",
    "dequantizelinear": "dequantize",
    "resizebilinear": "resize",
    "resizenearestneighbor": "resize",
    "globalaveragepool": "mean",
    "reducemean": "mean",
}

CONVERTERS = _kinds("quantize dequantize")
CLAMPS = _kinds("relu relu6 clip relun1to1 relu0to1")
KEEP_EVERY_VALUE = CONVERTERS | _kinds("concat reshape flatten squeeze unsqueeze expanddims transpose identity pad")
SELECT_VALUES = (
    KEEP_EVERY_VALUE
    | CLAMPS
    | _kinds(
        "batchtospacend broadcastto depthtospace dropout expand gather gatherelements gathernd globalmaxpool max "
        "maximum maxpool min minimum mirrorpad reducemax reducemin reverse select slice spacetobatchnd spacetodepth "
        "split splitv stridedslice tile topk unpack where"
    )
)
AVERAGE_VALUES = _kinds("averagepool mean resize")
READ_ONLY_SHAPES = _kinds("shape size rank")
SCALE_CHANNELS = _kinds("batchnormalization mul div add sub")
"""With constant operands, a converter folds them into the layer before."""
CHOOSE = _kinds("argmax argmin nonmaxsuppression nonzero tflitedetectionpostprocess topk")
"""A small error in their input changes their output wholly or not at all."""
RECURRENT = _kinds("gru lstm rnn svdf unidirectionalsequencelstm dynamicquantizelstm")
"""They round many values that the file has no tensor for."""
BOUNDS = {
    "sigmoid": (0.0, 1.0),
    "hardsigmoid": (0.0, 1.0),
    "softmax": (0.0, 1.0),
    "relu0to1": (0.0, 1.0),
    "relu6": (0.0, 6.0),
    "relun1to1": (-1.0, 1.0),
    "tanh": (-1.0, 1.0),
}
