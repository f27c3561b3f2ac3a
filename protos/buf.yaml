version: v2
lint:
  use: [STANDARD]
  ignore: [inference]  # its names are the Open Inference Protocol's
