# The default's templates, and pairs of words and of classes that are far apart.
model: tdrf
templates:
  - w+ws+cc+ccc+c-c+c--c+cw+ccw+wc+wwc+fw+fc+ffc+bw+bbw+bbc+bbbc
  - w---w|w----w|w-----w|w------w|w-------w|w--------w|w---------w
  - c---c|c----c|c-----c|c------c|c-------c
  - f-c|f--c|f---c|f----c|f-----c|f------c|f-------c|f--------c|f---------c
warm_start:
  epochs: 5
  step_size: 0.35
