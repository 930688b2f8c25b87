extends: [full/s-0.75, small]
