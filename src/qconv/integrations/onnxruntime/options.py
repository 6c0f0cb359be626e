"""ONNX Runtime's options, and the profile that they stand for. The runtime's own objects are read in the same way."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NoReturn

from qconv.api.match import profile
from qconv.arithmetic.profile import Profile
from qconv.errors import InvalidValueError, UnsupportedError
from qconv.integrations.errors import CallError

DEFAULT_PROFILE = "onnxruntime-default"
CPU_PROVIDER = "CPUExecutionProvider"
_IDLE_PROVIDER = "AzureExecutionProvider"  # it computes nothing, and the runtime lists it as available
_FUSE_INT8, _EXACT_SUMS = "session.qdqisint8allowed", "session.x64quantprecision"
# The other entries of the runtime's configuration that can change a result, each with its default.
_FIXED_ENTRIES = {
    "mlas.nchwc_depthwise_sliding": "",
    "mlas.nchwc_pointwise_conv_max_input_channel_batch": "",
    "mlas.qnbit.force_fp32": "0",
    "mlas.use_lut_gemm": "0",
    "optimization.constant_folding_max_output_size_in_bytes": "",
    "optimization.disable_specified_optimizers": "",
    "optimization.enable_cast_chain_elimination": "0",
    "optimization.enable_gelu_approximation": "0",
    "optimization.minimal_build_optimizations": "",
    "session.disable_double_qdq_remover": "0",
    "session.disable_prepacking": "0",
    "session.disable_qdq_constant_folding": "0",
    "session.disable_quant_qdq": "0",
    "session.enable_dq_matmulnbits_fusion": "0",
    "session.enable_quant_qdq_cleanup": "0",
    "session.graph_optimization_level": "",
    "session.graph_optimizations_loop_level": "1",
    "session.kernel_dispatch_policy": "",
    "session.qdq_matmulnbits_accuracy_level": "4",
    "session.qdq_matmulnbits_block_size": "0",
    "session.set_denormal_as_zero": "0",
}


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, kw_only=True, eq=False)
class SessionOptions:
    """The runtime's fields, with its defaults."""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        if key not in self._entries:
            raise CallError(f"the session options have no entry {key!r}")
        return self._entries[key]

    def has_providers(self) -> bool:
        return False

    def _change_the_model(self, *arguments: object) -> NoReturn:
        raise UnsupportedError("session options cannot add operators, weights or fixed sizes: put them in the file")

    register_custom_ops_library = add_initializer = add_external_initializers = _change_the_model
    add_free_dimension_override_by_name = add_free_dimension_override_by_denotation = _change_the_model


@dataclass(slots=True, kw_only=True, eq=False)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        """On a CPU, these entries concern only the runtime's memory."""


def chosen_profile(options: SessionOptions, disabled_optimizers: Collection[str], match: Any) -> Profile:
    """The profile of a session with these options. They must agree with `match`, if that is given."""
    if disabled_optimizers:
        raise UnsupportedError(f"disabled_optimizers={sorted(disabled_optimizers)} can change results: leave it out")
    for key, default in _FIXED_ENTRIES.items():
        if (value := _entry(options, key)) not in (None, default):
            raise UnsupportedError(f"the session option {key}={value} can change results: leave it out")
    fuses_int8 = _entry(options, _FUSE_INT8)
    chosen = profile(("onnxruntime" if fuses_int8 == "1" else DEFAULT_PROFILE) if match is None else match)
    if fuses_int8 is not None and chosen.onnx.fuses_int8 != (fuses_int8 == "1"):
        raise InvalidValueError(f"match={chosen.name!r} contradicts the session option {_FUSE_INT8}={fuses_int8}")
    if _entry(options, _EXACT_SUMS) == "1" and chosen.clips_pairs:
        raise InvalidValueError(f"match={chosen.name!r} contradicts the session option {_EXACT_SUMS}=1")
    level = GraphOptimizationLevel(int(options.graph_optimization_level))
    if level >= GraphOptimizationLevel.ORT_ENABLE_LAYOUT:
        return chosen
    if level and not chosen.onnx.optimizes:
        raise InvalidValueError(f"match={chosen.name!r} has no optimizer, which contradicts {level.name}")
    return replace(chosen, onnx=replace(chosen.onnx, level=level.value))  # type: ignore[arg-type]


def _entry(options: SessionOptions, key: str) -> str | None:
    """The runtime's options cannot list their entries, so each is asked for."""
    try:
        return options.get_session_config_entry(key)
    except RuntimeError:
        return None


def warn_of_missing_files(options: SessionOptions) -> None:
    for name in ("optimized_model_filepath", "enable_profiling"):
        if getattr(options, name):
            warnings.warn(f"qconv writes no file for the session option {name}", stacklevel=3)


def check_providers(providers: Sequence[Any] | None, provider_options: Sequence[Any] | None) -> None:
    """As in a build of the runtime for CPUs, a list of preferences falls back to the CPU with a warning."""
    if providers is None:
        return
    if not isinstance(providers, Sequence):
        raise InvalidValueError(f"providers: expected a sequence, got {type(providers).__name__}")
    if provider_options is not None and len(provider_options) != len(providers):
        raise InvalidValueError(f"provider_options: expected {len(providers)}, got {len(provider_options)}")
    listed = [providers] if isinstance(providers, str) else providers
    names = [each[0] if isinstance(each, tuple) and each else each for each in listed]
    if others := [name for name in names if name not in (CPU_PROVIDER, _IDLE_PROVIDER)]:
        if CPU_PROVIDER not in names:
            raise UnsupportedError(f"providers: qconv gives the results of {CPU_PROVIDER}, which is not among {names}")
        warnings.warn(f"qconv has no {others}, and gives the results of {CPU_PROVIDER}", stacklevel=3)
