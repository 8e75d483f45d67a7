"""A stored sweep as evidence for stats/. Nothing here trains or words an answer."""
