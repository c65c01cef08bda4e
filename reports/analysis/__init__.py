"""From rows to findings and tables of estimates. Nothing here draws."""
