# Figure 5: a sweep over s, the bound on each refinement step.
extends: paper
model:
  decoder: {step_scale: 0.05}
