"""`conceptlens adapt`: a bundle and a few images of another laboratory become a new bundle."""
