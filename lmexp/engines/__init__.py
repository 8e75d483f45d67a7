"""Three ways to train the same model. Engines never touch the store."""
