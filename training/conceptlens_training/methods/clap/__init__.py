"""CLAP: concept learning and prediction with a variational autoencoder (Taeb et al., 2022)."""
