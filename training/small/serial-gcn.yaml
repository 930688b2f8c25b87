extends: [full/serial-gcn, small]
