# GeoReFormer as published: ResNet-50, BEVFormer, 200 queries, 24 epochs of OpenLane-V2 subset A.
#   georeformer train paper --data OpenLane-V2 --out runs/paper
# Omitted keys default to the paper's values. docs/training.md lists all keys.
name: georeformer
backbone_weights: resnet50.tv_in1k

model:
  decoder:
    geometric_priors: true
    bounded_refinement: true
    topo_ffn: true
    step_scale: 0.25

data:
  skip_source_ids: [75e8adad, 54bc6dbc, af170aac, 6e106cf8]  # as in LaneSegNet
priors:
  grid: [14, 14]
schedule:
  epochs: 24
  batch_size: 8
  learning_rate: 2.0e-4
