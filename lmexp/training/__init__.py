"""The training loop, around an engine for each family. Nothing here touches the store."""
