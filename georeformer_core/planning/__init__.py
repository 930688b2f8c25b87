"""Post-processing of predicted lane graphs (repair, tracking), and path planning on them."""

from typing import Literal

# Defined here so that the command line and the settings can import them without NumPy or SciPy.
PostprocessMode = Literal["raw", "repaired", "tracked"]
Turn = Literal["straight", "left", "right"]
