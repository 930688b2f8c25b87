# Stage 1 of 3 of the bundled model: regular layouts with the clear look. The network is a small
# version of the paper's decoder on the IPM encoder. `make retrain` runs all three stages.

model:
  images: {height_px: 192, width_px: 256, crop: road}
  bev: {rows: 32, columns: 64, low_m: [-51.2, -25.6, -2.0], ground_z: 0.0}
  encoder: {kind: ground, channels: [32, 64, 96, 128]}
  decoder: {layers: 3, queries: 100, points: 8}
  width: 96
  ffn_width: 192
  dropout: 0.0

data:
  simulation: {towns: 1000, rigs: 24, frames_per_epoch: 8000}
priors:
  grid: [7, 9]
augmentation: {photometric: false, grid_mask: false}
loss: {classes: 2.0, mask: 1.0, dice: 1.0, topology: 30.0, bev: 10.0}

schedule:
  epochs: 6
  batch_size: 4
  learning_rate: 1.0e-3
  weight_decay: 0.02
  max_gradient_norm: 10.0
  warmup_steps: 300
  warmup_from: 0.05
  cosine_per: step
