"""The bundle: a folder of ONNX graphs with a manifest and a model card. See docs/formats.md."""
