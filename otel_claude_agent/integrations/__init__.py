"""Where spans come from: one package for each library that is traced."""
