"""The models that energy-based ones are compared with: n-grams, RNNs and Hugging Face LMs."""
