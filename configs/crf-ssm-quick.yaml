# A low rank, the commonest words and one epoch, to try a corpus out.
model: crf-ssm
vocabulary:
  max_size: 3000
latent:
  hidden: 64
  encoder: 32
pairs:
  rank: 48
bound:
  samples: 4
training:
  epochs: 1
