"""The latent space of trees: its grammar, the VAE, its training and the shipped weights."""
