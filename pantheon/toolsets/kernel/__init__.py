"""Jupyter kernels, as the Python and notebook toolsets share them."""
