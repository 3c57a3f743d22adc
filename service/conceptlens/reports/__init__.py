"""Model cards and HTML reports, and writing a bundle together with its card."""
