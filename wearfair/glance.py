"""A result at a glance: a few lines in a terminal, and a small table in a notebook."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jinja2 import Template

MOST_ROWS, MOST_LETTERS = 12, 300

# Notebooks typeset whatever lies between two dollar signs, except within these classes.
_HTML = """<div class="tex2jax_ignore mathjax_ignore">
{%- set left = 'style="text-align:left;vertical-align:top;overflow-wrap:anywhere"' | safe -%}
<p><strong>{{ title }}</strong></p>
<table style="margin-left:0">
{%- for name, fact in facts %}<tr>
<th scope="row" style="text-align:left;vertical-align:top;white-space:nowrap">{{ name }}</th>
<td {{ left }}>{{ fact }}</td></tr>{% endfor -%}
</table>
{%- if rows %}<table style="margin:1em 0 0"><thead><tr>
{%- for name in header %}<th {{ left }}>{{ name }}</th>{% endfor %}</tr></thead><tbody>
{%- for row in rows %}<tr>{% for cell in row %}<td {{ left }}>{{ cell }}</td>{% endfor %}</tr>{% endfor -%}
</tbody></table>{% endif %}
{%- if more %}<p>And {{ more }} more.</p>{% endif -%}
</div>"""


@dataclass(frozen=True)
class Glance:
    title: str
    facts: Mapping[str, str | None]
    """Those that are empty are not shown."""
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    """Only a notebook shows these."""

    def text(self) -> str:
        return "\n  ".join([_short(self.title), *(f"{name}: {fact}" for name, fact in self._known())])

    def html(self) -> str:
        return _template().render(
            title=_short(self.title),
            facts=self._known(),
            header=self.header,
            rows=[[*map(_short, row)] for row in self.rows[:MOST_ROWS]],
            more=len(self.rows[MOST_ROWS:]),
        )

    def _known(self) -> list[tuple[str, str]]:
        return [(name, _short(fact)) for name, fact in self.facts.items() if fact]


class Glanced:
    """A dataclass that inherits this needs `repr=False`."""

    def _glance(self) -> Glance:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._glance().text()

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return self._glance().html()


def _short(words: str) -> str:
    shown = "".join(letter if letter.isprintable() else " " for letter in words[:MOST_LETTERS])
    return shown + "…" * (len(words) > MOST_LETTERS)


@cache
def _template() -> "Template":
    from jinja2 import Environment

    return Environment(autoescape=True).from_string(_HTML)
