# The sizes of Schmidt et al. (2019). To start from GloVe as they do, set factors.vectors.
model: crf-ssm
vocabulary:
  max_size: 15000
latent:
  states: 16
pairs:
  rank: 100
  interaction: diagonal
