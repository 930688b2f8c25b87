extends: [plus, small]
