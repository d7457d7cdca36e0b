"""The paper's latent space: heaps of a fixed depth, and a VAE of two dense layers."""
