"""What users would try in our place. Their libraries are imported on first use."""
