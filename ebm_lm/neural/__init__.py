"""What the torch models share: devices, batches, stored weights and the training loop."""
