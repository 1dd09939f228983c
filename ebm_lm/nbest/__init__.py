"""N-best lists: reading them, rescoring them and comparing word error rates."""
