extends: [full/bounded, small]
