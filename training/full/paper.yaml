# Table I: the full model. It is also the point s = 0.25 in Figure 5.
extends: paper
