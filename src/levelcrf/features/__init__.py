"""What the models read at each voxel."""
