# The paper's network and schedule, with the training methods that improved scores in simulation.
# It has not been trained at this size.
#   georeformer train plus --data OpenLane-V2 --out runs/plus
extends: paper

model:
  # The paper's resolution with the sky cropped. A road with a 7.5% grade remains visible.
  images: {height_px: 480, crop: road, rise_m: 6.0}
  decoder: {step_scale: 0.5}
loss: {denoising_m: 2.0, quality_scores: true}
schedule: {muon_rate_factor: 2.0}
