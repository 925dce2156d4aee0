"""Own and neighbours' effects, estimated together without being told how far they reach."""
