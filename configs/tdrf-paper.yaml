# Joint SA alone, from unigrams, with the poster's features and its authors' schedule for PTB.
#
# They take 20,000 steps of 100 sentences, of size 1/3000 and after step 2,000 of size 1/(1000 + t).
# One step here is 20 of theirs: 20 times the sentences, and 20 times the size.
model: tdrf
templates: w+c+ws+cs+cpw
classes:
  rare: 0
l2:
  weight: 1.68  # their 4e-5 a sentence, for 42,068 sentences
  skip_factor: 1
  class_factor: 1
warm_start:
  epochs: 0
sa:
  steps: 1000
  chains: 2000
  step_size: 0.006667
  hold: 100
  half_life: 150
  validate_every: 100
  # Not theirs. Gibbs chains alone never find the memorised phrases that come to hold most of Z.
  refresh: 0.2
  restart_every: 10
  refit_every: 50
