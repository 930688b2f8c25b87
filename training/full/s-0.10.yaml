# Figure 5: the bound on each step.
extends: paper
model:
  decoder: {step_scale: 0.10}
