extends: [full/s-1.00, small]
