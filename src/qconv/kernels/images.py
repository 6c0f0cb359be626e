"""Views in the one form that windowed kernels know: three spatial axes, and channels last."""

from dataclasses import replace

from qconv.codegen.vector import element_of
from qconv.graph.window import Window
from qconv.kernels.band import Image
from qconv.kernels.views import View


def image_of(view: View) -> Image:
    return Image(
        element_of(view.dtype),
        view.shape[1:4],
        view.shape[4],
        view.strides[:4],
        view.strides[4] if view.shape[4] > 1 else 1,
    )


def in_three_dimensions(window: Window, views: dict[str, View]) -> tuple[Window, dict[str, View]]:
    """For channels-last views. One axis becomes the height, along which work is divided."""

    def spread(values: tuple[int, ...], filler: int) -> tuple[int, ...]:
        return (filler, *values, filler, filler)[:3] if len(values) < 3 else values

    def image(view: View) -> View:
        if not window.rank:
            view = as_rows(view) or view
            return replace(
                view, shape=(1, 1, view.shape[0], 1, view.shape[1]), strides=(0, 0, view.strides[0], 0, view.strides[1])
            )
        shape, strides = spread(view.shape[1:-1], 1), spread(view.strides[1:-1], 0)
        return replace(
            view, shape=(view.shape[0], *shape, view.shape[-1]), strides=(view.strides[0], *strides, view.strides[-1])
        )

    spread_window = Window(*map(spread, vars(window).values(), (1, 1, 1, 0, 0)))
    return spread_window, {name: image(view) for name, view in views.items()}


def as_rows(view: View) -> View | None:
    return view.reshaped((view.size // view.shape[-1], view.shape[-1]))
