# The DRNN baseline of Schmidt et al. (2019): a GRU as wide as their model's latent state.
model: rnn
vocabulary:
  max_size: 15000
network:
  cell: gru
  states: 16
  embedding: 100
dropout: 0
training:
  learning_rate: 0.02
  weight_decay: 0.01
