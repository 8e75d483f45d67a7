"""The MLP's two engines. With models/mlp, the only code that knows its insides."""
