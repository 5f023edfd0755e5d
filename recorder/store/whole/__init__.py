"""Writing a whole store at once, as an export or a saved copy does."""
