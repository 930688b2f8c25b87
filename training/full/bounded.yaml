# Table II: LaneSegNet with only bounded refinement.
extends: paper
model:
  decoder: {geometric_priors: false, topo_ffn: false}
schedule: {epochs: 12}
