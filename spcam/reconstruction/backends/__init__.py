"""Ways to run a torch module that is called over and over on inputs of fixed shape."""
