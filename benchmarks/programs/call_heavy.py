"""Real libraries that make very many small calls: python call_heavy.py NAME TOOL.

It prints the seconds that the work took, from a cold start, so warming up is part of the cost.
"""

import argparse
import difflib
import inspect
import os
import sys
import time

import jinja2
import markdown_it
import pygments.formatters
import pygments.lexers.python
import yaml

SOURCE = inspect.getsource(argparse)
RECORDS = [{"id": n, "name": f"item {n}", "tags": ["a", "b<c"], "price": n / 7} for n in range(500)]


def parse_yaml():
    text = "".join(f"- id: {n}\n  name: item {n}\n  tags: [a, b]\n" for n in range(2000))
    for _ in range(4):
        yaml.load(text, yaml.SafeLoader)


def render_templates():
    row = "{% macro row(r) %}<td>{{ r.name|title }}{{ r.tags|join(',') }}{{ r.price|round(2) }}{% endmacro %}"
    environment = jinja2.Environment(autoescape=True)
    for _ in range(200):
        environment.from_string(row + "{% for r in rs %}{{ row(r) }}{% endfor %}").render(
            rs=RECORDS
        )


def highlight_source():
    for _ in range(12):
        pygments.highlight(
            SOURCE, pygments.lexers.python.PythonLexer(), pygments.formatters.HtmlFormatter()
        )


def render_markdown():
    text = (
        "# Title\n\nSome *text* with `code` and a [link](a.md).\n\n- one\n- **two**\n\n> quote\n\n"
    )
    for _ in range(20):
        markdown_it.MarkdownIt().render(text * 300)


def compare_texts():
    lines = SOURCE.splitlines()
    for _ in range(3):
        list(difflib.ndiff(lines, [line.replace("e", "E") for line in lines]))


if __name__ == "__main__":
    if sys.argv[2] == "cProfile":
        import cProfile

        (profile := cProfile.Profile()).enable()
    if sys.argv[2] == "VizTracer":
        import viztracer

        viztracer.VizTracer(verbose=0).start()
    start = time.perf_counter()
    globals()[sys.argv[1]]()
    print(time.perf_counter() - start, flush=True)
    os._exit(0)
