"""The MLP's two engines. Only they and models/mlp know the MLP's insides."""
