extends: [full/priors-bounded, small]
