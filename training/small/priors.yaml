extends: [full/priors, small]
