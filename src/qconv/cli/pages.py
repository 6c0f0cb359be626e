"""Fills the templates of the HTML pages, which all extend page.html.j2."""

import jinja2

from qconv.cli.common import safe


def rendered(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("qconv.cli", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    return environment.get_template(template).render(values)


def _visible(value: object) -> object:
    """Spells out control characters. What a macro returns is markup already."""
    return value if hasattr(value, "__html__") else safe(value)
