from retina_nets import __version__

project = "retina-nets"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 2
autodoc_member_order = "bysource"
autodoc_typehints = "none"
default_role = "literal"
napoleon_use_ivar = True
