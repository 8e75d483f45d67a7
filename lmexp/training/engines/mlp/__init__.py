"""Three ways to train the MLP. With models/mlp, the only code that knows its insides."""
