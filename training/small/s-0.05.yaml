extends: [full/s-0.05, small]
