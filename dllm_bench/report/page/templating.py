"""Fills in the HTML templates. Every value is escaped."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

TEMPLATES = Path(__file__).parent / "templates"


def render_template(name: str, **values: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda path: b64encode(path.read_bytes()).decode()
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(name).render(**values)
