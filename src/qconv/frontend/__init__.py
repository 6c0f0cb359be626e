"""From a file's graph and a profile to the graph that both engines run."""

from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from qconv.arithmetic.profile import Profile
from qconv.frontend.builder import Builder
from qconv.frontend.node import Registry
from qconv.graph.limits import Limits
from qconv.graph.lowered import Graph
from qconv.graph.source import SourceGraph
from qconv.graph.tensor import Tensor


def _family(source: SourceGraph) -> ModuleType:
    return import_module(f"qconv.frontend.{source.family}")


def check_supported(source: SourceGraph) -> None:
    """Refuse a model that qconv cannot run whatever its input, naming every unsupported operator."""
    _family(source).check_supported(source)


def shaping_inputs(source: SourceGraph) -> frozenset[str]:
    """The inputs that decide weights, scales, shapes or axes, and so must come to `lower` with their values."""
    registry: Registry = _family(source).REGISTRY
    return registry.shaping_inputs(source)


def lower(source: SourceGraph, profile: Profile, inputs: Sequence[Tensor], limits: Limits) -> Graph:
    builder = Builder(profile, source, inputs, limits)
    _family(source).lower_nodes(source, builder)
    return builder.finish(source.outputs)
