"""Sphinx settings. The notebooks are rendered from their saved output."""

from importlib import metadata

project = "scloo"
author = copyright = "The scloo developers"
release = metadata.version("scloo")

extensions = ["myst_nb", "sphinx.ext.autosummary", "sphinx.ext.napoleon", "sphinx.ext.viewcode", "sphinx_copybutton"]
exclude_patterns = ["_build"]
templates_path = ["_templates"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"
default_role = "literal"
napoleon_google_docstring = False
napoleon_use_rtype = False
autodoc_typehints = "none"
# A dead reference fails the build. Those into other packages are shown as code, so that it needs no network.
nitpicky = True
nitpick_ignore_regex = [("py:.*", r"(collections|scanpy|seaborn)\..*|.*\._base\.Reduction")]

html_theme = "sphinx_book_theme"
html_title = "scloo"
html_static_path = ["_static"]
