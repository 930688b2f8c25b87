# The published baseline: the paper's three components are disabled, and the faults of the official
# code are reproduced.
#   georeformer train lanesegnet --data OpenLane-V2 --out runs/lanesegnet
backbone_weights: resnet50.tv_in1k

model:
  lanesegnet_faults: true
  decoder:
    geometric_priors: false
    bounded_refinement: false
    topo_ffn: false

data:
  skip_source_ids: [75e8adad, 54bc6dbc, af170aac, 6e106cf8]
