"""Templates, in which all that agents and users wrote stays text."""

import json
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from tealtiger import display


def _visible(value: object) -> object:
    """Applied to all that a template prints, before HTML escaping."""
    return display.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _link(view: str, **query: object) -> str:
    return f"#/{view}?{urlencode(query)}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tealtiger.console"),
    autoescape=True,
    finalize=_visible,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
)
_TEMPLATES.globals.update(link=_link)
_TEMPLATES.filters.update({name: value for name, value in vars(display).items() if callable(value)})
_TEMPLATES.filters.update(number="{:,}".format, parsed=json.loads)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)
