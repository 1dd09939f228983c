# The default's templates with more skips and class n-grams, and embeddings, trained for longer.
model: tdrf
templates:
  - w+ws+cc+ccc+c-c+c--c+cw+ccw+wc+wwc+fw+fc+ffc+bw+bbw+bbc+bbbc
  - wsh+csh+f-w+f-c+w-c+w--c+f--c+ffw+wcc+cwc
embeddings:
  rank: 64
warm_start:
  epochs: 6
  step_size: 0.35
  calibration_steps: 20
  samples: 4
sa:
  step_size: 0.002
  damping: 200
