"""Self-contained HTML pages. Each extends `base.html`, and users' text stays text in all of them."""

from typing import Any

import jinja2

from multiceleba._util.errors import counted, printable


def render(template: str, **values: Any) -> str:
    """`template` is a path within the package."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("multiceleba", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(printable=printable, counted=counted)
    return environment.get_template(template).render(**values)
