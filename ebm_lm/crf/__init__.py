"""The CRF state-space model of Schmidt et al. (2019), and its CRF layer."""
