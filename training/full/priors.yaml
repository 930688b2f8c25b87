# Table II: LaneSegNet with only geometric priors.
extends: paper
model:
  decoder: {bounded_refinement: false, topo_ffn: false}
schedule: {epochs: 12}
