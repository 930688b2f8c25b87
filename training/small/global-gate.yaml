extends: [full/global-gate, small]
