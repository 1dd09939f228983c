# A small LSTM and two epochs, to try a corpus out.
model: rnn
network:
  states: 128
  embedding: 128
dropout: 0.1
training:
  epochs: 2
  learning_rate: 0.01
