# Stage 3 of 3 of the bundled model: new towns with the settings of stage 2, and more frames at
# curves. `make retrain` initializes it from the weights of stage 2.
extends: demo-middle

min_route_confidence: 0.15

data:
  simulation:
    seed: 2
    bends: 0.3
    frames_per_epoch: 10400
    replay: {frames: 4000, uses: 3}

schedule:
  epochs: 2
  learning_rate: 5.0e-4
  warmup_steps: 50
