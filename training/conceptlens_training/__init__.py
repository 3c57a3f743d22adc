"""Training and export for ConceptLens. All of it is private: use the `conceptlens` command."""
