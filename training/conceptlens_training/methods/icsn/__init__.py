"""iCSN: the interactive concept swapping network (Stammer et al., 2022)."""
