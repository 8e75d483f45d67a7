"""The training loop, and the engines that take its steps. Nothing here touches the store."""
