"""The CRF state-space model of Schmidt, Mandt and Hofmann (2019), and its CRF layer."""
