"""Training. `run.run_training` sets up a run, and `trainer.Trainer` has the loop and the step."""
