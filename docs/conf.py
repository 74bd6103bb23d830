import easyloader

project = "easyloader"
release = easyloader.__version__
copyright = "The easyloader developers"

extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
