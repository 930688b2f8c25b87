"""The paper's experiments: ablation runs, their results, and the interpretability figure."""
