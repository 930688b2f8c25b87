# A reduced model that trains on simulated data in minutes on one core. Each recipe in small/
# merges these keys over its full-size counterpart.
backbone_weights: null

model:
  images: {height_px: 64, width_px: 128, crop: road, rise_m: 0.0}
  bev: {rows: 16, columns: 32, low_m: [-51.2, -25.6, -2.0], ground_z: 0.0}
  encoder: {kind: ground, channels: [24, 48, 64, 96]}
  decoder: {layers: 3, queries: 64, points: 8}
  width: 64
  ffn_width: 128
  dropout: 0.0

data:
  simulation: {towns: 400, rigs: 12, frames_per_epoch: 3200, fixed: true, validation_frames: 400}
priors:
  grid: [7, 9]
augmentation: {photometric: false, grid_mask: false}
loss: {classes: 2.0, mask: 1.0, dice: 1.0, topology: 30.0, bev: 10.0}

schedule:
  epochs: 3
  batch_size: 4
  learning_rate: 2.0e-3
  weight_decay: 0.02
  max_gradient_norm: 10.0
  warmup_steps: 150
  warmup_from: 0.05
  cosine_per: step
  validate_every: 3
