"""Showing traces and results in a notebook."""

import importlib


class Displayed:
    def _repr_html_(self) -> str:
        # By name, as the viewer needs the very layers that this serves.
        return str(importlib.import_module("longpole.viewer.notebook").as_html(self))
