extends: [full/lanesegnet, small]
