"""The network: an encoder from images to bird's-eye-view (BEV) features, and a lane decoder.

network.py assembles the two, and encoder.py defines the interface of all encoders. The paper's
three contributions are in priors.py, refinement.py and topo_ffn.py.
"""
