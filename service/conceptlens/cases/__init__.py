"""The case store: images with their answers, and reviewers' verdicts on them."""
