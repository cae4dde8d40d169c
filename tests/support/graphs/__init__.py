"""Random valid ONNX graphs, a judge of their results, and a shrinker for those that fail."""
