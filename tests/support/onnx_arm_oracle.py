"""ONNX Runtime's Arm wheel under the emulator, at one thread and with no options."""

from tests.support import children


def run(content, feeds, core="cortex-a76"):
    from tests.support import arm

    arm.require()
    return children.ask(arm.python(core), __name__, bytes(content), feeds)


def _answer(content, feeds):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(content, settings, providers=["CPUExecutionProvider"]).run(None, feeds)


if __name__ == "__main__":
    children.serve(_answer, Exception)  # the runtime's errors have no base class of their own
