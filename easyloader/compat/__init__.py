"""What this library knows of the insides of torch, Lightning and Accelerate."""
