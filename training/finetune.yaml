# Adapts the bundled model to one vehicle and site. docs/own_vehicle.md has the steps.
#   georeformer train finetune --data DIR --out RUN
init: demo
backbone_weights: mobilenetv4_conv_small.e2400_r224_in1k

# The bundled model's network, plus a frozen ImageNet backbone. The cameras come from the data, and
# smaller images are not upscaled.
model:
  images: {height_px: 192, width_px: 320, crop: road}
  bev: {rows: 32, columns: 64, low_m: [-51.2, -25.6, -2.0], ground_z: 0.0}
  encoder: {kind: ground, channels: [32, 64, 96, 128], backbone: mobilenetv4_conv_small}
  decoder: {layers: 3, queries: 100, points: 8, snap: true}
  width: 96
  ffn_width: 192
  dropout: 0.0

data: {adapt_model: true, max_epoch_frames: 880, max_validation_frames: 300, cache_gib: 4}
priors:
  grid: [7, 9]
augmentation:
  ego: {x_m: 2.4, y_m: 1.4, yaw_deg: 3, tilt_deg: 0.4}
  exposure: true
  photometric: false
  grid_mask: false
loss: {classes: 2.0, mask: 0, dice: 0, topology: 30.0, bev: 5.0, denoising_m: 2.0, quality_scores: true}

schedule:
  epochs: 30
  batch_size: 8
  learning_rate: 2.0e-3
  muon_rate_factor: 2.0
  weight_decay: 0.02
  max_gradient_norm: 10.0
  warmup_steps: 40
  warmup_from: 0.05
  cosine_per: step
  validate_every: 10
