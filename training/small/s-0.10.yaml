extends: [full/s-0.10, small]
