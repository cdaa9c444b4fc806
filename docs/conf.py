"""Build with: ./run sphinx-build -W docs build/docs"""

project = "pymc_mgp"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
html_show_copyright = False
autodoc_typehints = "none"
napoleon_use_ivar = True
myst_heading_anchors = 3
