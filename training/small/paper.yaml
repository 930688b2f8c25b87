extends: [full/paper, small]
