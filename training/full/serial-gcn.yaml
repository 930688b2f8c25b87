# An ungated graph convolution after the MLP, as in TopoLogic.
extends: paper
model:
  decoder: {graph: serial}
