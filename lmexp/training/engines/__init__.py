"""What takes the steps: one engine for any torch module, and the MLP's own."""
