"""Inference: from a model file, camera images and a rig to a lane graph.

`Predictor` (predictor.py) runs preprocessing.py, engine.py and output_decoding.py in that order.
"""
