# Figure 4: one learned gate that all queries share.
extends: paper
model:
  decoder: {graph: global_gate}
