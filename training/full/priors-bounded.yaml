# Table II: LaneSegNet with priors and bounded refinement.
extends: paper
model:
  decoder: {topo_ffn: false}
schedule: {epochs: 12}
