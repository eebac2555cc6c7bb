"""From publishers' files to pairs of uint8 arrays."""
