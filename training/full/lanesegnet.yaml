# Table II: the LaneSegNet baseline. Like the other rows, it omits the official code's faults.
extends: paper
model:
  decoder: {geometric_priors: false, bounded_refinement: false, topo_ffn: false}
schedule: {epochs: 12}
