extends: [full/s-0.50, small]
