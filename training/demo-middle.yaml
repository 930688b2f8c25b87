# Stage 2 of 3 of the bundled model: natural layouts, the varied look, many rigs, and the training
# methods of `plus`. `make retrain` initializes it from the weights of stage 1.
extends: demo-start

model:
  decoder: {snap: true}

data:
  simulation:
    seed: 1
    towns: 100000
    natural: 0.5
    varied: 0.5
    rigs: 10000
    other_rigs: 0.35
    astray: 0.4
    frames_per_epoch: 8800
    replay: {frames: 3000, uses: 2}
augmentation: {drop_cameras: 0.15}
loss: {bev: 5.0, denoising_m: 2.0, quality_scores: true}

schedule:
  epochs: 4
  batch_size: 8
  learning_rate: 7.0e-4
  muon_rate_factor: 2.0
  warmup_steps: 150
  validate_every: 4
