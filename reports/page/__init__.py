"""From findings and estimates to sections, figures and files. Nothing here computes a statistic."""
